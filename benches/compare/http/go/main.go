// http_go [BACKEND]: a server, or a proxy, on net/http. It does the work of ../rust/src/lib.rs.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

const backendRequests = 1000

func greet(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	io.WriteString(w, "Hello, world!\n")
}

func removeHopByHop(header http.Header) {
	for _, name := range []string{"Connection", "Te", "Transfer-Encoding", "Upgrade"} {
		delete(header, name)
	}
}

// httputil.ReverseProxy does more than the other contenders do.
func proxy(backend string) http.HandlerFunc {
	transport := &http.Transport{
		MaxConnsPerHost: backendRequests, MaxIdleConnsPerHost: backendRequests, DisableCompression: true,
	}
	return func(w http.ResponseWriter, request *http.Request) {
		request.URL.Scheme, request.URL.Host, request.RequestURI = "http", backend, ""
		removeHopByHop(request.Header)
		peer, _, _ := net.SplitHostPort(request.RemoteAddr)
		request.Header.Set("X-Forwarded-For", peer)
		response, err := transport.RoundTrip(request)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer response.Body.Close()
		removeHopByHop(response.Header)
		for name, values := range response.Header {
			w.Header()[name] = values
		}
		w.WriteHeader(response.StatusCode)
		io.Copy(w, response.Body)
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	handler := http.HandlerFunc(greet)
	if len(os.Args) > 1 {
		handler = proxy(os.Args[1])
	}
	log.Fatal(http.Serve(listener, handler))
}
