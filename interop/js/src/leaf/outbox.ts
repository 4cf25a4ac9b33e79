// The publisher's part of docs/wire.md: sign, send, and keep until confirmed.
import { create } from '@bufbuild/protobuf'
import type { PrivateKey } from '@libp2p/interface'
import { encodeBody, entryOf, lastSeq, maxBatchBytes, maxBatchCount, sign, totalSize, type Batch, type Entry } from './batch.ts'
import { maxMessageSize } from './frames.ts'
import { NameSchema, type Confirm, type Graft, type Header, type Name } from './gen/gossip_pb.js'
import type { Link } from './types.ts'
import { now, randomId, second, unixTime } from './units.ts'

const maxHeldBytes = 8 << 20
const maxHeldBatches = 4096

interface Held extends Batch {
  /** When it was published, or when the link opened if that was later. */
  since: bigint
  /** Whether relays should hurry it on, as no tree may be left for it. */
  scouted: boolean
  sentOn?: Link
}

/** Splits payloads into runs that each fit one batch. */
export function intoBatches(payloads: Uint8Array[]): Entry[][] {
  const runs: Entry[][] = []
  let room = 0
  for (const payload of payloads) {
    if (payload.length > maxMessageSize) {
      throw new RangeError(`a message has ${payload.length} bytes, and the limit is ${maxMessageSize}`)
    }
    const run = runs.at(-1)
    if (run && run.length < maxBatchCount && payload.length <= room) {
      run.push(entryOf(payload))
    } else {
      runs.push([entryOf(payload)])
      room = maxBatchBytes
    }
    room -= payload.length
  }
  return runs
}

export class Outbox {
  readonly name: Name
  readonly #key: PrivateKey
  readonly #held: Held[] = []
  #lastReleased?: Header
  #lastPublishedAt?: bigint
  #published = 0n
  #settled = 0n // the seqs up to here are confirmed or refused
  #refused = 0n
  #start = 1n // the first seq that the neighbour is owed
  #pruned = false

  constructor(key: PrivateKey, topic: Uint8Array) {
    this.#key = key
    this.name = create(NameSchema, { topic, publisher: key.publicKey.toMultihash().bytes, epoch: randomId() })
  }

  /** The last seq that waits for a Confirm, or 0. */
  get waiting(): bigint {
    return this.#published > this.#settled ? this.#published : 0n
  }

  get undelivered(): number {
    return Number(this.#refused + this.#published - this.#settled)
  }

  get hasRoom(): boolean {
    return this.#held.length < maxHeldBatches && totalSize(this.#held.flatMap((batch) => batch.entries)) < maxHeldBytes
  }

  /** Signs the next batch. Calls must not overlap, or a seq would be signed twice. */
  async add(entries: Entry[]): Promise<void> {
    const batch = await sign(this.#key, this.name, { first: this.#published + 1n, time: unixTime(), direct: false }, entries)
    const since = now()
    const scouted = this.#lastPublishedAt === undefined || since - this.#lastPublishedAt > second
    this.#held.push({ ...batch, since, scouted })
    this.#published = lastSeq(batch)
    this.#lastPublishedAt = since
  }

  /** A new neighbour is owed every unconfirmed message. */
  linkOpened(link: Link): void {
    this.#start = this.#held[0]?.header.first ?? this.#published + 1n
    this.#pruned = false
    for (const batch of this.#held) {
      batch.since = now()
    }
    this.announce(link)
  }

  announce(link: Link): void {
    if (this.#pruned) {
      this.sendHave(link)
      return
    }
    for (const batch of this.#held.filter(({ sentOn }) => sentOn !== link)) {
      this.#send(link, batch, {})
    }
  }

  sendHave(link: Link): void {
    if (this.#published > 0n) {
      const low = this.#held[0]?.header.first ?? this.#published + 1n
      const age = now() - (this.#held.at(-1)?.since ?? this.#lastPublishedAt ?? 0n)
      link.channel.send({ name: this.name, kind: { case: 'have', value: { low, watermark: this.#published, age } } })
    }
  }

  onPrune(): void {
    this.#pruned = true
  }

  onGraft(link: Link, { watermark, resend }: Graft): void {
    this.#pruned = false
    const header = this.#lastReleased
    if (header && watermark > 0n && watermark < header.first) {
      link.channel.send({ name: this.name, kind: { case: 'scout', value: { header, expired: true } } })
    }
    for (const batch of this.#held) {
      if (batch.header.first > watermark && (resend || batch.sentOn !== link)) {
        this.#send(link, batch, { repair: true })
      }
    }
  }

  /** With one neighbour, what it refuses is undelivered. */
  onConfirm({ watermark, refused, direct }: Confirm): void {
    if (direct || watermark > this.#published || watermark <= this.#settled) {
      return
    }
    for (let i = 0; i < refused.length; i += 2) {
      const [first = 0n, last = 0n] = refused.slice(i, i + 2)
      const from = first > this.#settled ? first : this.#settled + 1n
      const to = last < watermark ? last : watermark
      if (from <= to) {
        this.#refused += to - from + 1n
        this.#settled = to
      }
    }
    this.#settled = watermark
    while (this.#held[0] && lastSeq(this.#held[0]) <= watermark) {
      this.#lastReleased = this.#held.shift()?.header
    }
  }

  #send(link: Link, batch: Held, flags: { repair?: true }): void {
    const header = { ...batch.header, root: new Uint8Array() }
    const age = now() - batch.since
    const start = header.first === this.#start ? { start: this.#start, startAge: age } : {}
    batch.sentOn = link
    link.channel.send({
      name: this.name,
      body: encodeBody(batch.entries, link.channel.hello?.maxMessageSize ?? 0n),
      kind: { case: 'data', value: { header, age, scouted: batch.scouted, ...start, ...flags } },
    })
  }
}
