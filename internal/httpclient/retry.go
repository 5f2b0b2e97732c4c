package httpclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

const (
	maxRetries = 7
	minWait    = 50 * time.Millisecond
	maxWait    = 4 * time.Second
	// The first attempt may take this long to begin its reply, and each attempt
	// after a stall twice as long: a lost request costs little, and a server that
	// is merely slow still gets the time it needs.
	firstPatience = 4 * time.Second
	// A request that cannot be sent twice gets one long wait instead.
	onlyPatience = 30 * time.Second
)

type (
	repeatableKey struct{}
	attemptKey    struct{}
)

// Repeatable marks the POST and PATCH requests made with the returned context
// as safe to send twice. Unmarked ones are retried only if the server refused
// them with a rate limit or was never reached.
func Repeatable(ctx context.Context) context.Context {
	return context.WithValue(ctx, repeatableKey{}, true)
}

func repeatable(ctx context.Context, method string) bool {
	return method != http.MethodPost && method != http.MethodPatch || ctx.Value(repeatableKey{}) != nil
}

// attempts is the state that the attempts of one request share.
type attempts struct {
	repeatable bool
	patience   time.Duration
}

// Retry wraps a transport so that 429, 5xx, resets and stalls are retried with
// back-off, honouring Retry-After. The last reply is returned as it came.
func Retry(next http.RoundTripper) http.RoundTripper {
	return retrying{&retryablehttp.Client{
		HTTPClient: &http.Client{
			Transport:     impatient{next},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		RetryMax:     maxRetries,
		CheckRetry:   shouldRetry,
		Backoff:      backOff,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}}
}

type retrying struct{ client *retryablehttp.Client }

func (r retrying) RoundTrip(request *http.Request) (*http.Response, error) {
	state := &attempts{repeatable: true, patience: firstPatience}
	if !repeatable(request.Context(), request.Method) {
		state = &attempts{patience: onlyPatience}
	}
	wrapped, err := retryablehttp.FromRequest(request.WithContext(context.WithValue(request.Context(), attemptKey{}, state)))
	if err != nil {
		return nil, err
	}
	response, err := r.client.Do(wrapped)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // the outer client names the URL
	}
	if err != nil && response != nil {
		_ = response.Body.Close()
		response = nil
	}
	return response, err
}

func shouldRetry(ctx context.Context, response *http.Response, err error) (bool, error) {
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	repeatable := ctx.Value(attemptKey{}).(*attempts).repeatable
	if err != nil {
		netErr, isNet := errors.AsType[*net.OpError](err)
		return !permanent(err) && (repeatable || isNet && netErr.Op == "dial"), nil
	}
	wait, asked := askedWait(response)
	if deadline, ok := ctx.Deadline(); ok && wait > time.Until(deadline) {
		return false, nil // the server's reply says more than a time-out would
	}
	switch code := response.StatusCode; {
	case code == http.StatusTooManyRequests, code == http.StatusForbidden && asked:
		return true, nil
	default:
		return repeatable && code >= 500 && code != http.StatusNotImplemented, nil
	}
}

func permanent(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	dns, isDNS := errors.AsType[*net.DNSError](err)
	op, isOp := errors.AsType[*net.OpError](err)
	// net/http has no type for a request that it will never send.
	unsendable := strings.Contains(err.Error(), "invalid header field") || strings.Contains(err.Error(), "unsupported protocol scheme")
	return unsendable || untrusted || isDNS && dns.IsNotFound || isOp && op.Op == "remote error" || errors.Is(err, http.ErrSchemeMismatch)
}

func backOff(_, _ time.Duration, attempt int, response *http.Response) time.Duration {
	asked, _ := askedWait(response) // zero when the clocks differ, which must not use up the retries at once
	wait := min(minWait<<attempt, maxWait)
	return max(asked, wait/2+rand.N(wait/2))
}

// askedWait reads Retry-After, or the reset time of GitHub's or GitLab's exhausted rate limit.
func askedWait(response *http.Response) (time.Duration, bool) {
	if response == nil {
		return 0, false
	}
	after := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	if at, err := http.ParseTime(after); err == nil {
		return max(0, time.Until(at)), true
	}
	for _, prefix := range []string{"X-Ratelimit-", "Ratelimit-"} {
		reset, err := strconv.ParseInt(response.Header.Get(prefix+"Reset"), 10, 64)
		if err == nil && response.Header.Get(prefix+"Remaining") == "0" {
			return max(0, time.Until(time.Unix(reset, 0))), true
		}
	}
	return 0, false
}

// impatient gives up on an attempt whose reply does not begin in time.
type impatient struct{ next http.RoundTripper }

func (i impatient) RoundTrip(request *http.Request) (*http.Response, error) {
	state := request.Context().Value(attemptKey{}).(*attempts)
	ctx, cancel := context.WithCancel(request.Context())
	timer := time.AfterFunc(state.patience, cancel)
	response, err := i.next.RoundTrip(request.WithContext(ctx))
	if !timer.Stop() {
		if err == nil {
			_ = response.Body.Close()
		}
		err = fmt.Errorf("no reply within %s", state.patience)
		state.patience *= 2
	}
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = cancelOnClose{response.Body, cancel}
	return response, nil
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
