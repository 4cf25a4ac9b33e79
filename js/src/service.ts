// The js-libp2p service: it owns the streams, and hands their frames to the topics.
import type { ComponentLogger, PrivateKey, Startable } from '@libp2p/interface'
import type { TransportManager } from '@libp2p/interface-internal'
import { Disconnect_Reason as Reason } from '../gen/gossip_pb.js'
import { checkInteger, ClosedError } from './errors.ts'
import { Session, type Node } from './session.ts'
import { JoinedTopic } from './topic.ts'
import type { Gossip, GossipOptions, JoinOptions, Topic } from './types.ts'
import { hex } from './wire/bytes.ts'
import type { Channel } from './wire/channel.ts'
import { Channels, type Host } from './wire/channels.ts'
import type { NamedFrame } from './wire/frames.ts'
import { Names } from './wire/names.ts'

const day = 86_400_000
const maxDeferred = 64

/** What the service takes from js-libp2p. */
export interface GossipComponents extends Host {
  privateKey: PrivateKey
  transportManager: TransportManager
  logger: ComponentLogger
}

export class Service implements Gossip, Startable {
  readonly [Symbol.toStringTag] = 'js-libp2p-gossip'
  readonly #components: GossipComponents
  readonly #limits: Pick<Node, 'timeout' | 'maxMessageSize'>
  /** By the name that is signed, so a public and a private topic may share a name. */
  readonly #topics = new Map<string, JoinedTopic>()
  /** While it runs. */
  #node?: Node
  #deferred = 0

  constructor(components: GossipComponents, { peerTimeout = 10_000, maxMessageSize = 1 << 20 }: GossipOptions) {
    this.#components = components
    this.#limits = {
      timeout: checkInteger('peerTimeout', peerTimeout, 100, day),
      maxMessageSize: checkInteger('maxMessageSize', maxMessageSize, 1, 64 << 20),
    }
  }

  async start(): Promise<void> {
    const { peerId, privateKey, transportManager } = this.#components
    const channels: Channels = new Channels(this.#components, this.#limits, {
      needs: (peer) => this.#sessions().some((session) => session.needs(peer)),
      onFrame: (channel, frame) => this.#onFrame(channels, channel, frame),
      onRoom: (channel) => {
        for (const session of this.#sessions()) {
          session.onRoom(channel)
        }
      },
      onEnd: this.#onStreamEnd.bind(this),
    })
    await channels.listen()
    const canDial: Node['canDial'] = (address) => transportManager.dialTransportForMultiaddr(address) !== undefined
    this.#node = { ...this.#limits, self: peerId, key: privateKey, channels, canDial }
  }

  /** The topics are left here, while the connections are still up. */
  async beforeStop(): Promise<void> {
    const log = this.#components.logger.forComponent('libp2p:gossip')
    const node = this.#node
    this.#node = undefined
    await Promise.all(
      [...this.#topics.values()].map((topic) =>
        topic.leave().catch((error: unknown) => {
          log.error('stopping - %e', error)
        }),
      ),
    )
    this.#topics.clear()
    await node?.channels.close()
  }

  async stop(): Promise<void> {
    await this.beforeStop()
  }

  join(name: string, { bootstrap = [], secret, resume, replay = 0, bufferSize = 16 << 20 }: JoinOptions = {}): Topic {
    if (!this.#node) {
      throw new ClosedError(`join ${JSON.stringify(name)}: the node is not running`)
    }
    const names = new Names(name, secret)
    const key = hex(names.signed)
    if (this.#topics.get(key)?.session.hasEnded === false) {
      throw new Error(`join ${JSON.stringify(name)}: the topic is joined already, or its leave has yet to end`)
    }
    const session = new Session(this.#node, {
      name,
      names,
      resume: resume?.length === 0 ? undefined : resume, // As in Go, an empty cursor is a fresh start.
      replay: checkInteger('replay', replay, 0, 3650 * day),
      bufferSize: checkInteger('bufferSize', bufferSize, 1, 2 ** 31),
    })
    const topic = new JoinedTopic(name, this.#node, session)
    topic.addPeers(...bootstrap)
    this.#topics.set(key, topic)
    void session.waiters.until(() => session.hasEnded).then(() => this.#topics.get(key) === topic && this.#topics.delete(key))
    return topic
  }

  #sessions(): Session[] {
    return [...this.#topics.values()].map((topic) => topic.session).filter((session) => !session.hasEnded)
  }

  async #onFrame(channels: Channels, channel: Channel, frame: NamedFrame): Promise<void> {
    const { kind, name } = frame
    if (kind.case === 'goodbye') {
      this.#onStreamEnd(channel)
      return
    }
    await this.#sessions()
      .find((session) => session.owns(channel, frame))
      ?.onFrame(channel, frame)
    if (kind.case === 'request' && !channel.isOpen) {
      void this.#answerOnNextStream(channels, channel, frame)
    } else if ((kind.case === 'request' || kind.case === 'accept') && !this.#sessions().some((session) => session.owns(channel, frame))) {
      channel.send({ name, kind: { case: 'disconnect', value: { link: kind.value.link, reason: Reason.LEFT } } })
    }
    if (kind.case === 'request' || kind.case === 'accept' || kind.case === 'disconnect') {
      channels.release(channel)
    }
  }

  /** The Request crossed our Goodbye. If it goes unanswered after all, its sender times out. */
  async #answerOnNextStream(channels: Channels, old: Channel, request: NamedFrame): Promise<void> {
    if (this.#deferred >= maxDeferred) {
      return
    }
    this.#deferred++
    const failure = await old.ended
    const channel = failure ? undefined : await channels.open({ peer: old.peer, addresses: [] }).catch(() => undefined)
    this.#deferred--
    if (channel && channel.hello?.instance === old.hello?.instance) {
      await this.#onFrame(channels, channel, request)
    } else if (channel) {
      channels.release(channel)
    }
  }

  #onStreamEnd(channel: Channel, error?: Error): void {
    for (const session of this.#sessions()) {
      session.onStreamEnd(channel, error)
    }
  }
}
