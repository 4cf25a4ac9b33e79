// A stock js-libp2p gossipsub node, for the bridge's tests.
//
//   gossipsub-peer.ts TOPIC
//
// It publishes each line of stdin, reports on stdout as one JSON object per
// line, and stops at the end of stdin.
import { createInterface } from 'node:readline'
import { gossipsub } from '@libp2p/gossipsub'
import { identify } from '@libp2p/identify'
import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { createLibp2p } from 'libp2p'

type Report =
  | { event: 'listening'; addr: string }
  | { event: 'subscribed'; from: string }
  | { event: 'message'; from: string; data: string } // data is in base64

function report(r: Report): void {
  console.log(JSON.stringify(r))
}

const topic = process.argv[2]
if (topic === undefined) {
  throw new Error('usage: gossipsub-peer.ts TOPIC')
}

const node = await createLibp2p({
  addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
  transports: [tcp()],
  connectionEncrypters: [noise()],
  streamMuxers: [yamux()],
  services: { identify: identify(), pubsub: gossipsub() },
})
const { pubsub } = node.services

pubsub.addEventListener('subscription-change', ({ detail }) => {
  if (detail.subscriptions.some((s) => s.topic === topic && s.subscribe)) {
    report({ event: 'subscribed', from: detail.peerId.toString() })
  }
})
pubsub.addEventListener('message', ({ detail }) => {
  // The default policy delivers only messages whose signature it has verified.
  if (detail.type === 'signed') {
    const data = Buffer.from(detail.data).toString('base64')
    report({ event: 'message', from: detail.from.toString(), data })
  }
})
pubsub.subscribe(topic)
for (const addr of node.getMultiaddrs()) {
  report({ event: 'listening', addr: addr.toString() })
}

for await (const line of createInterface({ input: process.stdin })) {
  await pubsub.publish(topic, Buffer.from(line))
}
await node.stop()
