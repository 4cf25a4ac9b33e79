// "One stream per peer" of docs/wire.md.
import { setTimeout as sleep } from 'node:timers/promises'
import type { Libp2p, PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { Channel, type ChannelHandler } from './channel.ts'
import type { Hello } from './gen/gossip_pb.js'

const protocol = '/gossip-tree/1.0.0'
const tieBreakMs = 1000
const maxAttempts = 3

/** Channels keeps at most one stream with each peer. Its handler hears only of those. */
export class Channels {
  readonly #host: Libp2p
  readonly #timeoutMs: number
  readonly #handler: ChannelHandler
  readonly #byPeer = new Map<string, Channel>()

  readonly #gate: ChannelHandler = {
    onHello: async (channel, hello) => {
      if (this.#with(channel.peer) !== channel) {
        await this.#admit(channel, hello)
      }
      if (channel.isOpen) {
        await this.#handler.onHello(channel, hello)
      }
    },
    onFrame: (channel, frame) => this.#handler.onFrame(channel, frame),
    onEnd: (channel, error) => {
      if (this.#with(channel.peer) === channel) {
        this.#byPeer.delete(channel.peer.toString())
        if (channel.hello) {
          this.#handler.onEnd(channel, error)
        }
      }
    },
  }

  constructor(host: Libp2p, timeoutMs: number, handler: ChannelHandler) {
    this.#host = host
    this.#timeoutMs = timeoutMs
    this.#handler = handler
  }

  async listen(): Promise<void> {
    await this.#host.handle(protocol, (stream, { remotePeer }) => {
      new Channel(stream, remotePeer, this.#timeoutMs, this.#gate)
    })
  }

  /** Returns the open stream with a peer, whichever side comes to open it. */
  async open(target: Multiaddr | PeerId): Promise<Channel> {
    const options = { signal: AbortSignal.timeout(this.#timeoutMs) }
    const connection = await this.#host.dial(target, options)
    const peer = connection.remotePeer
    let cause: Error | undefined
    for (let attempt = 0; attempt < maxAttempts; attempt++) {
      let channel = this.#with(peer)
      if (!channel) {
        const stream = await connection.newStream(protocol, options)
        if (this.#with(peer)) {
          stream.abort(new Error("the peer's stream came first"))
          continue
        }
        channel = new Channel(stream, peer, this.#timeoutMs, this.#gate)
        this.#byPeer.set(peer.toString(), channel)
        channel.sendHello()
      }
      await channel.opened
      if (channel.isOpen) {
        return channel
      }
      cause = await channel.ended
    }
    throw new Error(`no stream with ${peer.toString()} after ${maxAttempts} attempts`, { cause })
  }

  /** Refuses new streams, and ends the others with their handshakes. */
  async close(): Promise<void> {
    await this.#host.unhandle(protocol)
    await Promise.all(
      [...this.#byPeer.values()].map(async (channel) => {
        await channel.opened
        channel.sayGoodbye()
        await channel.ended
      }),
    )
  }

  isLowerThan(peer: PeerId): boolean {
    return Buffer.compare(this.#host.peerId.toMultihash().bytes, peer.toMultihash().bytes) < 0
  }

  #with(peer: PeerId): Channel | undefined {
    return this.#byPeer.get(peer.toString())
  }

  /** Decides between an inbound stream and the one that we have. */
  async #admit(inbound: Channel, hello: Hello): Promise<void> {
    const { peer } = inbound
    const isOutdated = (): boolean => {
      const known = this.#with(peer)?.hello
      return known?.instance === hello.instance && known.counter >= hello.counter
    }

    const ours = this.#with(peer)
    if (ours && !ours.hello && this.isLowerThan(peer)) {
      await Promise.race([ours.opened, sleep(tieBreakMs, undefined, { ref: false })])
    }
    const ending = this.#with(peer)
    if (ending?.peerSaidGoodbye && ending.hello?.instance === hello.instance && !isOutdated()) {
      await Promise.race([ending.ended, sleep(tieBreakMs, undefined, { ref: false })])
    }
    if (inbound.isOver || isOutdated()) {
      inbound.fail(new Error('a newer stream stays'))
      return
    }
    this.#with(peer)?.fail(new Error('a newer stream has replaced this one'))
    this.#byPeer.set(peer.toString(), inbound)
    inbound.sendHello()
  }
}
