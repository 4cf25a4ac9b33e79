// The calls of a topic, and "Leaving" of docs/wire.md.
import type { AbortOptions, PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import { now } from './clock.ts'
import { asError, checkInteger, ClosedError, UndeliveredError } from './errors.ts'
import { maxNeighbors } from './membership.ts'
import type { Node, Session } from './session.ts'
import type { GossipEvent, Topic } from './types.ts'
import { within } from './waiters.ts'
import { copy } from './wire/bytes.ts'

/** Bounds the wait for others' messages in a leave, since their number is theirs to name. */
const intakeTimeouts = 6
/** A step of a leave goes on while a neighbour reads this much of our backlog in each timeout, for at most so many in a row. */
const leastMoved = 32 << 10
const maxExtensions = 30
/** Stands for the debt of a neighbour that has yet to name it. */
const unanswered = 2n ** 80n

export class JoinedTopic implements Topic {
  readonly name: string
  readonly session: Session
  readonly #node: Node
  readonly #hurry = new AbortController()
  #leaving?: Promise<void>
  /** How many refusals a flush has told of. */
  #reported = 0

  constructor(name: string, node: Node, session: Session) {
    this.name = name
    this.session = session
    this.#node = node
  }

  async publish(data: Uint8Array, { signal }: AbortOptions = {}): Promise<void> {
    const { maxMessageSize } = this.#node
    if (this.#leaving) {
      throw this.#closed('publish')
    }
    if (!(data instanceof Uint8Array)) {
      throw new TypeError(`${this.#label('publish')}: the data must be a Uint8Array; encode text with a TextEncoder`)
    }
    if (data.length > maxMessageSize) {
      throw new RangeError(`${this.#label('publish')}: the message has ${data.length} bytes, and maxMessageSize is ${maxMessageSize}`)
    }
    await this.session.publisher.publish(copy(data), signal)
  }

  async flush({ signal }: AbortOptions = {}): Promise<void> {
    const { publisher, outbox, waiters } = this.session
    const { calls } = publisher
    const reported = this.#reported
    let goal: bigint | undefined
    let cause: Error | undefined
    const isFlushed = (): boolean => {
      goal ??= publisher.hasAdmitted(calls) ? publisher.assigned : undefined
      return goal !== undefined && outbox.settled >= goal
    }
    try {
      await waiters.until(() => isFlushed() || publisher.failure !== undefined, signal)
    } catch (error) {
      cause = asError(error)
    }
    this.#account(reported, isFlushed() ? undefined : this.#explainSilence(), cause ?? publisher.failure)
  }

  async leave({ signal }: AbortOptions = {}): Promise<void> {
    const hurry = (): void => {
      this.#hurry.abort(signal?.reason)
    }
    if (signal?.aborted) {
      hurry()
    }
    signal?.addEventListener('abort', hurry)
    try {
      await (this.#leaving ??= this.#leave(this.#hurry.signal))
    } finally {
      signal?.removeEventListener('abort', hurry)
    }
  }

  async waitNeighbors(n: number, { signal }: AbortOptions = {}): Promise<void> {
    const { membership, waiters } = this.session
    checkInteger('the number of neighbours', n, 0, maxNeighbors)
    membership.want(n)
    this.session.seek()
    try {
      await waiters.until(() => membership.links.length >= n || this.session.hasEnded, signal)
    } catch (cause) {
      const why = `${this.#label('waitNeighbors')}: ${membership.links.length} of ${n}: ${membership.explain()}`
      throw Object.assign(new Error(why, { cause }), { name: asError(cause).name })
    }
    if (this.session.hasEnded) {
      throw this.#closed('waitNeighbors')
    }
  }

  neighbors(): PeerId[] {
    return this.session.membership.links.map((link) => link.peer)
  }

  addPeers(...addresses: Multiaddr[]): void {
    this.session.membership.contacts.add(addresses)
    this.session.seek()
  }

  /** A generator's own return would wait behind a pending next, which would take an event that nobody reads. */
  events({ signal }: AbortOptions = {}): AsyncIterableIterator<GossipEvent> {
    let returned = false
    const events = this.#events(() => returned, signal)
    return {
      next: () => events.next(),
      return: () => {
        returned = true
        this.session.waiters.check()
        return events.return()
      },
      [Symbol.asyncIterator]() {
        return this
      },
    }
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<GossipEvent> {
    return this.events()
  }

  cursor(): Uint8Array {
    return this.session.feed.cursor()
  }

  async *#events(hasReturned: () => boolean, signal?: AbortSignal): AsyncGenerator<GossipEvent, void> {
    const { feed, waiters } = this.session
    while (!hasReturned()) {
      signal?.throwIfAborted()
      const event = feed.take()
      if (event) {
        yield event
      } else if (this.session.hasEnded) {
        return
      } else {
        await waiters.until(() => feed.isReady || this.session.hasEnded || hasReturned(), signal)
      }
    }
  }

  async #leave(signal: AbortSignal): Promise<void> {
    const { membership, outbox, publisher } = this.session
    const reported = this.#reported
    let cause: Error | undefined
    try {
      await this.#drain(() => publisher.assigned + BigInt(publisher.waiting) - outbox.settled, signal)
      membership.retire()
      await this.#drain(() => BigInt(membership.links.filter((link) => !link.isSettled).length), signal)
      // The neighbours may be leaving too, so we take in what they have. We hold nothing that they could need.
      for (const link of membership.links) {
        link.send({ case: 'ask', value: { leaving: true } })
      }
      const end = now() + intakeTimeouts * this.#node.timeout
      await this.#drain(() => (now() < end ? membership.links.reduce((sum, link) => sum + (link.debt?.() ?? unanswered), 0n) : 0n), signal)
    } catch (error) {
      cause = asError(error)
    }
    const channels = membership.links.map((link) => link.channel)
    const silence = this.#explainSilence()
    cause ??= publisher.failure
    publisher.close(this.#closed('publish'))
    this.session.end()
    // After this the process may exit.
    await within(this.#node.timeout, Promise.all(channels.flatMap((channel) => (channel.isOpen ? [] : [channel.ended]))), signal)
    this.#account(reported, silence, cause)
  }

  /** Waits until a count is 0, or has not fallen for the timeout. One large message may take longer on a slow path. */
  async #drain(left: () => bigint, signal: AbortSignal): Promise<void> {
    for (let before, extensions = 0; (before = left()) > 0n; ) {
      const count = before
      const deadline = now() + this.#node.timeout
      const streams = this.session.membership.links.map(({ channel }) => ({ channel, from: channel.bytesReported, to: channel.bytesWritten }))
      await this.session.waiters.until(() => left() < count || now() >= deadline, signal)
      if (left() < count) {
        extensions = 0
      } else if (++extensions > maxExtensions || streams.every(({ channel, from, to }) => Math.min(channel.bytesReported, to) < from + leastMoved)) {
        return
      }
    }
  }

  /** Throws if members have refused messages since the last report, or if a wait has ended with some unconfirmed. */
  #account(reported: number, silence: string | undefined, cause?: Error): void {
    const { outbox, publisher } = this.session
    const unconfirmed = silence === undefined ? 0 : outbox.unconfirmed + Number(publisher.assigned - outbox.published) + publisher.waiting
    const count = outbox.refused - reported + unconfirmed
    this.#reported = outbox.refused
    if (count > 0) {
      throw new UndeliveredError(this.name, count, silence && unconfirmed > 0 ? silence : 'the members refused', cause && { cause })
    }
  }

  #explainSilence(): string {
    const { membership } = this.session
    return membership.links.length > 0 ? 'no neighbour has answered' : `there is no neighbour (${membership.explain()})`
  }

  #label(call: string): string {
    return `${call} on ${JSON.stringify(this.name)}`
  }

  #closed(call: string): ClosedError {
    return new ClosedError(`${this.#label(call)}: the topic has been left`)
  }
}
