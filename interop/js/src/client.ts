// The JavaScript package on a host of its own, for the Go tests to drive.
//
//   client.ts CONFIG_AS_JSON
//
// It takes a Command on each line of stdin, and answers it with "done". It prints each event on a line of stdout. All is
// JSON, with bytes in base64. At the end of stdin it leaves its topics and stops its host.
import { createInterface } from 'node:readline'
import { generateKeyPair, privateKeyFromProtobuf } from '@libp2p/crypto/keys'
import { identify } from '@libp2p/identify'
import type { Stream } from '@libp2p/interface'
import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { webSockets } from '@libp2p/websockets'
import { yamux } from '@libp2p/yamux'
import { multiaddr } from '@multiformats/multiaddr'
import { gossip, UndeliveredError, type Topic } from 'js-libp2p-gossip'
import { createLibp2p } from 'libp2p'

const protocol = '/gossip-tree/1.0.0'

interface Config {
  peerTimeout: number
  listen?: string
  /** In protobuf form. */
  key?: string
  /** Leaves TCP out, as a browser must. */
  browser?: boolean
}

type Command = { topic: string; timeout?: number } & (
  | { do: 'join'; peers?: string[]; secret?: string; resume?: string; replay?: number; bufferSize?: number; unread?: boolean; own?: boolean }
  | { do: 'read'; count?: number }
  | { do: 'add'; peers: string[] }
  | { do: 'wait'; neighbors: number }
  | { do: 'publish'; data: string[] }
  | { do: 'flush' | 'leave' | 'cursor' | 'stall' | 'abort' | 'stop' | 'traffic' }
)

const config = JSON.parse(process.argv[2] ?? '') as Config
const bytesOf = (base64: string): Uint8Array => Buffer.from(base64, 'base64')
const host = await createLibp2p({
  privateKey: config.key === undefined ? await generateKeyPair('Ed25519') : privateKeyFromProtobuf(bytesOf(config.key)),
  addresses: { listen: config.listen === undefined ? [] : [config.listen] },
  transports: config.browser ? [webSockets()] : [tcp(), webSockets()],
  connectionEncrypters: [noise()],
  // A small window makes a stalled stream fill the member's queue.
  streamMuxers: [yamux({ streamOptions: { maxStreamWindowSize: 1 << 20 } })],
  services: { identify: identify(), gossip: gossip({ peerTimeout: config.peerTimeout }) },
  // The package must notice a dead peer by itself.
  connectionMonitor: { enabled: false },
})
const topics = new Map<string, { topic: Topic; own?: boolean }>()
const readers: Promise<void>[] = []
const metered = new WeakSet<Stream>()
let bytesRead = 0

function print(line: object): void {
  const plain = (value: unknown): unknown => {
    if (value instanceof Uint8Array) {
      return Buffer.from(value).toString('base64')
    }
    return typeof value === 'bigint' ? Number(value) : value instanceof Error ? `${value.name}: ${value.message}` : value
  }
  console.log(JSON.stringify(Object.fromEntries(Object.entries(line).map(([key, value]) => [key, plain(value)]))))
}

/** Prints events up to so many messages. The client's own are left out unless the test has asked for them. */
async function read({ topic, own }: { topic: Topic; own?: boolean }, count = Infinity): Promise<void> {
  for await (const event of topic) {
    for (const stream of event.type === 'neighbor-up' ? streams().filter((stream) => !metered.has(stream)) : []) {
      metered.add(stream)
      stream.addEventListener('message', ({ data }) => (bytesRead += data.byteLength))
    }
    if (own === true || event.type !== 'message' || !event.from.equals(host.peerId)) {
      print({ ...event, topic: topic.name })
    }
    if (event.type === 'message' && --count === 0) {
      return
    }
  }
}

function streams(): Stream[] {
  return host.getConnections().flatMap((connection) => connection.streams.filter((stream) => stream.protocol === protocol))
}

async function obey(command: Command): Promise<object | undefined> {
  const options = { signal: command.timeout === undefined ? undefined : AbortSignal.timeout(command.timeout) }
  if (command.do === 'join') {
    const { peers, secret, resume, replay, bufferSize, own } = command
    const topic = host.services.gossip.join(command.topic, {
      bootstrap: peers?.map((address) => multiaddr(address)),
      secret: secret === undefined ? undefined : bytesOf(secret),
      resume: resume === undefined ? undefined : bytesOf(resume),
      replay,
      bufferSize,
    })
    topics.set(command.topic, { topic, own })
    readers.push(...(command.unread ? [] : [read({ topic, own })]))
    return
  }
  const joined = topics.get(command.topic)
  if (!joined) {
    throw new Error(`${command.topic} is not joined`)
  }
  const { topic } = joined
  switch (command.do) {
    case 'read':
      readers.push(read(joined, command.count))
      await (command.count === undefined ? undefined : readers.at(-1))
      break
    case 'add':
      topic.addPeers(...command.peers.map((address) => multiaddr(address)))
      break
    case 'wait':
      await topic.waitNeighbors(command.neighbors, options)
      break
    case 'publish':
      await Promise.all(command.data.map((data) => topic.publish(bytesOf(data), options)))
      break
    case 'flush':
      await topic.flush(options)
      break
    case 'leave':
      await topic.leave(options)
      break
    case 'cursor':
      return { cursor: topic.cursor() }
    case 'traffic':
      return { count: bytesRead }
    case 'stall':
      streams()[0]?.pause()
      break
    case 'abort':
      streams()[0]?.abort(new Error('aborted'))
      break
    case 'stop':
      await host.stop()
      break
  }
  return undefined
}

function outcomeOf(error: unknown): object {
  return { error, undelivered: error instanceof UndeliveredError ? error.count : 0 }
}

print({ type: 'ready', addr: host.getMultiaddrs()[0]?.toString() ?? `/p2p/${host.peerId.toString()}` })
for await (const line of createInterface({ input: process.stdin })) {
  print({ type: 'done', ...(await obey(JSON.parse(line) as Command).catch(outcomeOf)) })
}
let undelivered = 0
for (const { topic } of topics.values()) {
  await topic.leave().catch((error: unknown) => {
    if (!(error instanceof UndeliveredError)) {
      throw error
    }
    undelivered += error.count
  })
}
await Promise.all(readers)
await host.stop()
print({ type: 'left', undelivered, error: host.getProtocols().includes(protocol) ? 'the handler is still there' : undefined })
process.on('exit', () => {
  print({ type: 'exit' })
})
