// Package status serves what a gossip node is doing as JSON, for "gossip status" and for scripts.
// docs/status.md lists the fields.
package status

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// Path is where "gossip status" looks for the handler, unless it is given a URL.
const Path = "/status"

// Handler answers GET and HEAD with the node's [gossip.Node.Status], at whatever path it is
// mounted. The query topic=NAME, which may be repeated, picks topics.
//
// It authenticates nobody. It shows the names of topics, private ones too, and the IDs and
// addresses of peers, but no secret and no payload.
func Handler(node *gossip.Node) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, fmt.Sprintf("the status can only be read, not with %.16q", r.Method), http.StatusMethodNotAllowed)
			return
		}
		doc := newDocument(node.Status(), r.URL.Query()["topic"], time.Now())
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(doc) // It fails only if the client has gone.
	})
}
