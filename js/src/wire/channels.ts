// "One stream per peer" of docs/wire.md.
import type { Connection, PeerId, Stream } from '@libp2p/interface'
import type { ConnectionManager, Registrar } from '@libp2p/interface-internal'
import type { Hello } from '../../gen/gossip_pb.js'
import { within } from '../waiters.ts'
import { compareBytes, randomId } from './bytes.ts'
import { Channel, StalledError, type ChannelHandler, type Greeting } from './channel.ts'
import type { Addressee } from './records.ts'

const protocol = '/gossip-tree/1.0.0'
const tieBreak = 1000
const maxAttempts = 3

export interface Host {
  peerId: PeerId
  registrar: Registrar
  connectionManager: ConnectionManager
}

export interface ChannelUser extends Omit<ChannelHandler, 'onHello'> {
  /** Whether any topic has a link, a Request or a Fetch with the peer. */
  needs(peer: PeerId): boolean
}

export function isLower(a: PeerId, b: PeerId): boolean {
  return compareBytes(a.toMultihash().bytes, b.toMultihash().bytes) < 0
}

/** Channels keeps at most one stream with each peer, for all topics. Its user hears only of those. */
export class Channels {
  readonly #host: Host
  readonly #greeting: Greeting
  readonly #user: ChannelUser
  readonly #byPeer = new Map<string, Channel>()
  /** Every channel, also the inbound ones that have yet to say Hello. */
  readonly #all = new Map<Channel, Connection>()
  /** After a sleep or a change of network, a connection can look open and lead nowhere. */
  readonly #stalled = new WeakSet<Connection>()
  readonly #dials = new Set<AbortController>()
  #closed = false

  readonly #gate: ChannelHandler = {
    onHello: async (channel, hello) => {
      if (this.with(channel.peer) !== channel) {
        await this.#admit(channel, hello)
        // The opener speaks first, but may not keep a stream that it has no use for.
        void within(this.#greeting.timeout, channel.ended).then(() => {
          this.release(channel)
        })
      }
    },
    onFrame: (channel, frame) => this.#user.onFrame(channel, frame),
    onRoom: (channel) => {
      this.#user.onRoom(channel)
    },
    onEnd: (channel, error) => {
      const connection = this.#all.get(channel)
      this.#all.delete(channel)
      if (connection && error instanceof StalledError) {
        this.#distrust(connection, error)
      }
      if (this.with(channel.peer) === channel) {
        this.#byPeer.delete(channel.peer.toString())
        if (channel.hello) {
          this.#user.onEnd(channel, error)
        }
      }
    },
  }

  constructor(host: Host, limits: Pick<Greeting, 'timeout' | 'maxMessageSize'>, user: ChannelUser) {
    this.#host = host
    this.#greeting = { ...limits, instance: randomId(), counter: 0n }
    this.#user = user
  }

  async listen(): Promise<void> {
    await this.#host.registrar.handle(protocol, (stream, connection) => {
      this.#wrap(stream, connection)
    })
  }

  with(peer: PeerId): Channel | undefined {
    return this.#byPeer.get(peer.toString())
  }

  /** Returns the open stream with a peer, whichever side comes to open it. The caller uses or releases it. */
  async open(target: Addressee): Promise<Channel> {
    let cause: Error | undefined
    for (let attempt = 0; attempt < maxAttempts; attempt++) {
      const channel = this.with(target.peer) ?? (await this.#dial(target))
      await channel.opened
      if (channel.isOpen) {
        return channel
      }
      cause = await channel.ended
      if (cause && !this.with(target.peer)) {
        break
      }
    }
    throw cause ?? new Error('the peer ends every stream at once')
  }

  /** Ends a stream that nothing needs. */
  release(channel: Channel): void {
    if (!this.#user.needs(channel.peer)) {
      channel.sayGoodbye()
    }
  }

  /** Refuses new streams, and ends the others, with their handshakes if they are open. */
  async close(): Promise<void> {
    this.#closed = true
    const stopping = new Error('the node is stopping')
    for (const dial of this.#dials) {
      dial.abort(stopping)
    }
    await this.#host.registrar.unhandle(protocol)
    await Promise.all(
      [...this.#all.keys()].map(async (channel) => {
        if (channel.hello && this.with(channel.peer) === channel) {
          channel.sayGoodbye()
          await within(this.#greeting.timeout, channel.ended)
        }
        channel.fail(stopping)
      }),
    )
  }

  async #dial({ peer, addresses }: Addressee): Promise<Channel> {
    if (this.#closed) {
      throw new Error('the node has stopped')
    }
    const { connectionManager } = this.#host
    const { timeout } = this.#greeting
    const dial = new AbortController()
    const { signal } = dial
    const known = connectionManager.getConnections(peer)
    let connection = known.find((c) => c.status === 'open' && !c.limits && !this.#stalled.has(c))
    const timer = setTimeout(() => {
      const error = new StalledError(`no stream within ${timeout} ms`)
      dial.abort(error)
      if (connection) {
        this.#distrust(connection, error)
      }
    }, timeout)
    this.#dials.add(dial)
    try {
      const force = known.some((c) => this.#stalled.has(c))
      connection ??= await connectionManager.openConnection(addresses.length > 0 ? addresses : peer, { signal, force })
      const stream = await connection.newStream(protocol, { signal })
      const rival = this.with(peer)
      if (rival) {
        stream.abort(new Error('another stream came first'))
        return rival
      }
      const channel = this.#wrap(stream, connection)
      if (!channel.isOver) {
        this.#byPeer.set(peer.toString(), channel)
        channel.sendHello()
      }
      return channel
    } finally {
      clearTimeout(timer)
      this.#dials.delete(dial)
    }
  }

  #wrap(stream: Stream, connection: Connection): Channel {
    const channel = new Channel(stream, connection.remotePeer, this.#greeting, this.#gate)
    this.#all.set(channel, connection)
    if (this.#closed) {
      channel.fail(new Error('the node has stopped'))
    }
    return channel
  }

  /** The next dial makes a new connection. This one stays if anything else uses it. */
  #distrust(connection: Connection, error: Error): void {
    this.#stalled.add(connection)
    if (connection.streams.every((stream) => stream.protocol === protocol || stream.status !== 'open')) {
      connection.abort(error)
    }
  }

  /** Decides between an inbound stream and the one that we have. */
  async #admit(inbound: Channel, hello: Hello): Promise<void> {
    const { peer } = inbound
    const isOutdated = (): boolean => {
      const known = this.with(peer)?.hello
      return known?.instance === hello.instance && known.counter >= hello.counter
    }

    const ours = this.with(peer)
    if (ours && !ours.hello && isLower(this.#host.peerId, peer)) {
      await within(tieBreak, ours.opened)
    }
    const ending = this.with(peer)
    if (ending?.peerSaidGoodbye && ending.hello?.instance === hello.instance && !isOutdated()) {
      await within(tieBreak, ending.ended)
    }
    if (inbound.isOver || isOutdated()) {
      inbound.fail(new Error('a newer stream stays'))
      return
    }
    this.with(peer)?.fail(new Error('a newer stream has replaced this one'))
    this.#byPeer.set(peer.toString(), inbound)
    inbound.sendHello()
  }
}
