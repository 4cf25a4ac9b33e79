package status_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/libp2p/go-libp2p"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/status"
)

func ExampleHandler() {
	host := check(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
	defer host.Close()
	node := check(gossip.New(host))
	defer node.Close()

	mux := http.NewServeMux()
	mux.Handle(status.Path, status.Handler(node))
	server := httptest.NewServer(mux)
	defer server.Close()

	// This is what "gossip status" does with the server's address.
	response, err := http.Get(server.URL + status.Path)
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	var document struct{ Summary string }
	if err := json.NewDecoder(response.Body).Decode(&document); err != nil {
		log.Fatal(err)
	}
	fmt.Println(document.Summary)
	// Output: In no topic.
}

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
