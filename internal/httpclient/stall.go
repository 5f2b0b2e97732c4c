package httpclient

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// maxSilence is how long a reply that has begun may send nothing.
const maxSilence = time.Minute

// unstalled ends a reply that falls silent. It is no part of Retry, under
// which a Kubernetes watch may rightly be silent for long.
type unstalled struct{ next http.RoundTripper }

func (u unstalled) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	response, err := u.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = watchedBody{cancelOnClose{response.Body, cancel}, cancel}
	return response, nil
}

type watchedBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b watchedBody) Read(p []byte) (int, error) {
	timer := time.AfterFunc(maxSilence, b.cancel)
	n, err := b.ReadCloser.Read(p)
	if !timer.Stop() {
		err = fmt.Errorf("nothing came for %s", maxSilence)
	}
	return n, err
}
