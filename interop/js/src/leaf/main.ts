// A leaf peer of /gossip-tree/1.0.0, written from docs/wire.md.
//
//   main.ts --topic NAME [--listen MULTIADDR] [--timeout MILLISECONDS]
//
// It takes a Command on each line of stdin and prints an event on each line of
// stdout, as JSON with payloads in base64. Each command is answered by "done".
// At the end of stdin it leaves, and its exit status is 0 if a neighbour has
// confirmed every message.
import { createInterface } from 'node:readline'
import { parseArgs } from 'node:util'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { identify } from '@libp2p/identify'
import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { webSockets } from '@libp2p/websockets'
import { yamux } from '@libp2p/yamux'
import { multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { Leaf } from './leaf.ts'
import type { LeafEvent } from './types.ts'

type Command =
  | { do: 'join'; addr: string }
  | { do: 'publish'; data: string[] }
  | { do: 'stall' | 'abort' }

type HostEvent = { event: 'ready'; peer: string; addr?: string } | { event: 'done' } | { event: 'left'; undelivered: number }

function report(event: LeafEvent | HostEvent): void {
  console.log(JSON.stringify('data' in event ? { ...event, data: Buffer.from(event.data).toString('base64') } : event))
}

async function obey(leaf: Leaf, command: Command): Promise<void> {
  switch (command.do) {
    case 'join':
      await leaf.join(multiaddr(command.addr))
      break
    case 'publish':
      await leaf.publish(command.data.map((text) => Buffer.from(text, 'base64')))
      break
    case 'stall':
      leaf.stall()
      break
    case 'abort':
      leaf.abort()
      break
    default:
      throw new Error(`unknown command ${JSON.stringify(command)}`)
  }
}

const { topic, listen, timeout } = parseArgs({
  options: { topic: { type: 'string' }, listen: { type: 'string' }, timeout: { type: 'string', default: '10000' } },
}).values
if (topic === undefined || !/^[1-9]\d{0,8}$/.test(timeout)) {
  throw new Error('usage: main.ts --topic NAME [--listen MULTIADDR] [--timeout MILLISECONDS]')
}

const key = await generateKeyPair('Ed25519')
const host = await createLibp2p({
  privateKey: key,
  addresses: { listen: listen === undefined ? [] : [listen] },
  transports: [tcp(), webSockets()],
  connectionEncrypters: [noise()],
  // A window over the 4 MiB of the read buffer would have a stalled stream reset itself.
  streamMuxers: [yamux({ streamOptions: { maxStreamWindowSize: 1 << 20 } })],
  services: { identify: identify() },
  // The protocol notices a dead peer by itself.
  connectionMonitor: { enabled: false },
})
const leaf = new Leaf(host, { key, topic, timeoutMs: Number(timeout), report })
await leaf.listen()
report({ event: 'ready', peer: host.peerId.toString(), addr: host.getMultiaddrs()[0]?.toString() })

for await (const line of createInterface({ input: process.stdin })) {
  await obey(leaf, JSON.parse(line) as Command)
  report({ event: 'done' })
}
const undelivered = await leaf.leave()
report({ event: 'left', undelivered })
process.exitCode = undelivered === 0 ? 0 : 1
await host.stop()
