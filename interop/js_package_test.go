package interop

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// packedProgram is type-checked against the package's declarations, and run with its compiled code.
const packedProgram = `
import { noise } from '@libp2p/noise'
import { webSockets } from '@libp2p/websockets'
import { yamux } from '@libp2p/yamux'
import { multiaddr } from '@multiformats/multiaddr'
import { gossip } from 'js-libp2p-gossip'
import { createLibp2p } from 'libp2p'

const node = await createLibp2p({
  transports: [webSockets()],
  connectionEncrypters: [noise()],
  streamMuxers: [yamux()],
  services: { gossip: gossip() },
})
const topic = node.services.gossip.join('news', { bootstrap: [multiaddr(process.argv[2])] })
for await (const event of topic) {
  // @ts-expect-error Only a message has data, so the types are no "any".
  void event.data
  if (event.type === 'message') {
    await topic.publish(new TextEncoder().encode(new TextDecoder().decode(event.data).toUpperCase()))
    break
  }
}
await topic.leave()
await node.stop()
console.log(node.peerId.toString())
`

func runIn(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := command(t, program, args...)
	cmd.Dir = dir
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// It is not parallel, since packing rebuilds what the other tests' clients load.
func TestPackedJSPackageInstallsAndWorksInAnotherFolder(t *testing.T) {
	dir := t.TempDir()
	runIn(t, "../js", "npm", "pack", "--silent", "--pack-destination", dir)
	packed, err := filepath.Glob(filepath.Join(dir, "*.tgz"))
	check(t, err)

	manifest, err := os.ReadFile("../js/package.json")
	check(t, err)
	var versions struct{ DevDependencies map[string]string }
	check(t, json.Unmarshal(manifest, &versions))
	install := append([]string{"install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"}, packed...)
	for _, name := range []string{"libp2p", "@libp2p/noise", "@libp2p/websockets", "@libp2p/yamux", "typescript", "@types/node"} {
		install = append(install, name+"@"+versions.DevDependencies[name])
	}
	check(t, os.WriteFile(filepath.Join(dir, "package.json"), []byte(`{"type": "module"}`), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "main.ts"), []byte(packedProgram), 0o600))
	runIn(t, dir, "npm", install...)
	runIn(t, dir, "node", "node_modules/typescript/bin/tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node", "main.ts")

	for installed, source := range map[string]string{"LICENSE": "../LICENSE", "README.md": "../js/README.md"} {
		got, err := os.ReadFile(filepath.Join(dir, "node_modules/js-libp2p-gossip", installed))
		check(t, err)
		if want, err := os.ReadFile(source); err != nil || string(got) != string(want) {
			t.Fatalf("the package's %s is not %s (%v)", installed, source, err)
		}
	}

	m := newMember(t, newLeafNetwork(t, testutil.WebSocket).AddNode())
	m.publish("hello") // It waits for the first neighbour.
	author := parseAddr(t, "/p2p/"+runIn(t, dir, "node", "main.js", addrOf(m))).ID
	m.expectMessages(m.ID(), "hello")
	m.expectMessages(author, "HELLO")
}
