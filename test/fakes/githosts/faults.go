package githosts

import (
	"bytes"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
)

// Request is an HTTP request, or with the method "SSH" a connection (Path is empty) or the command on it.
type Request struct{ Method, Path string }

// Fault is what goes wrong with a request.
type Fault int

// The faults. The first four come instead of the work, and the last two after it.
const (
	NoFault Fault = iota
	RateLimit
	ServerError
	Reset
	Stall
	LostReply
	HalfReply
)

// SetFaults lets a function decide the fate of each request. Nil ends the faults.
func (s *Server) SetFaults(decide func(Request) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = decide
}

// OneInFive spoils a fifth of all requests, with each of the faults in turn.
func OneInFive(seed uint64, faults ...Fault) func(Request) Fault {
	var mu sync.Mutex
	random, spoiled := rand.New(rand.NewPCG(seed, 0)), 0
	return func(Request) Fault {
		mu.Lock()
		defer mu.Unlock()
		if random.IntN(5) != 0 {
			return NoFault
		}
		spoiled++
		return faults[(spoiled-1)%len(faults)]
	}
}

// Requests returns those since the last call.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := slices.Clone(s.requests)
	s.requests = nil
	return requests
}

func (s *Server) fate(request Request) Fault {
	s.mu.Lock()
	s.requests = append(s.requests, request)
	decide := s.faults
	s.mu.Unlock()
	if decide == nil {
		return NoFault
	}
	return decide(request)
}

func (s *Server) withFaults(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Go notices that a client has left only once its request has been read.
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		switch fault := s.fate(Request{r.Method, r.URL.Path}); fault {
		case NoFault:
			next.ServeHTTP(w, r)
			return
		case RateLimit:
			w.Header().Set("Retry-After", "0")
			http.Error(w, "Retry later", http.StatusTooManyRequests)
			return
		case ServerError:
			http.Error(w, "Internal Server Error", http.StatusInternalServerError)
			return
		case Stall:
			select {
			case <-r.Context().Done():
			case <-s.stopping:
			}
		case LostReply, HalfReply:
			reply := httptest.NewRecorder()
			next.ServeHTTP(reply, r)
			if fault == HalfReply {
				maps.Copy(w.Header(), reply.Header())
				w.WriteHeader(reply.Code)
				_, _ = w.Write(reply.Body.Bytes()[:reply.Body.Len()/2])
				_ = http.NewResponseController(w).Flush()
			}
		}
		panic(http.ErrAbortHandler)
	})
}
