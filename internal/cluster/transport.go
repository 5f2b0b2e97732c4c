package cluster

import (
	"bytes"
	"io"
	"net/http"

	"github.com/fluxstrap/fluxstrap/internal/httpclient"
)

func withRetries(next http.RoundTripper) http.RoundTripper {
	return repeatable{httpclient.Retry(whole{next})}
}

// repeatable lets every request be retried: each one that this package makes
// has the same effect when it arrives twice.
type repeatable struct{ next http.RoundTripper }

func (r repeatable) RoundTrip(request *http.Request) (*http.Response, error) {
	return r.next.RoundTrip(request.WithContext(httpclient.Repeatable(request.Context())))
}

// whole reads a reply to its end, so that one which breaks off or stalls halfway is retried too.
type whole struct{ next http.RoundTripper }

func (w whole) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(request)
	if err != nil || request.URL.Query().Has("watch") {
		return response, err
	}
	body, err := io.ReadAll(response.Body)
	if _ = response.Body.Close(); err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}
