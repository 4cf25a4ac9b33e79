// The publisher's part of docs/wire.md: announce, feed, and keep until confirmed and for a while after.
import type { Confirm, Graft, Header } from '../gen/gossip_pb.js'
import { now, toNanos } from './clock.ts'
import type { Link } from './link.ts'
import { most, type Span } from './seqs.ts'
import { costOf, encodeBody, lastSeq, type Batch } from './wire/batch.ts'
import type { SourceId } from './wire/names.ts'

/** Confirmed batches are kept too, since the member that confirmed one may crash before it has passed it on. */
const historyAge = 120_000
const historyBytes = 4 << 20
/** After this much silence no tree may be left for us, so relays hurry the next batch on. */
const scoutAfter = 1000

interface Held extends Batch {
  cost: number
  /** When it was published, or while it is unconfirmed, when the latest link opened. */
  born: number
  scouted: boolean
  /** The seqs that no member has confirmed. */
  unconfirmed: Set<bigint>
}

/** One neighbour's part in our source. */
interface Reader {
  /** From its Graft to its Prune. */
  child: boolean
  /** The end of what we have sent it in order, or passed over. */
  sent: bigint
  /** We had the batches up to here before its Graft. */
  repairTo: bigint
  /** How far its word counts, and what it has refused of our unsettled messages. */
  answered: bigint
  refused: Span[]
}

export class Outbox {
  readonly source: SourceId
  /** The last seq that is signed. */
  published = 0n
  /** The seqs up to here are confirmed or refused. */
  settled = 0n
  refused = 0
  /** The cost of the batches that are not settled. */
  unsettledBytes = 0

  readonly #readers = new Map<Link, Reader>()
  readonly #held: Held[] = []
  #settledBytes = 0
  #firstBorn = Infinity
  #lastBorn = -Infinity
  /** The last batch that is no longer held. */
  #expired?: { header: Header; born: number }

  constructor(source: SourceId) {
    this.source = source
  }

  add(batch: Batch): void {
    const { first } = batch.header
    const unconfirmed = new Set(batch.entries.map((_, i) => first + BigInt(i)))
    const held = { ...batch, cost: costOf(batch), born: now(), scouted: now() > this.#lastBorn + scoutAfter, unconfirmed }
    this.#held.push(held)
    this.published = lastSeq(batch)
    this.unsettledBytes += held.cost
    this.#firstBorn = Math.min(this.#firstBorn, held.born)
    this.#lastBorn = held.born
    for (const [link, reader] of this.#readers) {
      if (reader.child) {
        this.feed(link)
      } else if (held.scouted && link.isOpen && link.channel.hasRoom()) {
        this.#send(link, held, { scouted: true })
        reader.sent = reader.sent + 1n === first ? this.published : reader.sent
      } else {
        this.announce(link)
      }
    }
  }

  /** A new neighbour is owed every unconfirmed message. */
  onLinkUp(link: Link): void {
    this.#readers.set(link, { child: false, sent: 0n, repairTo: 0n, answered: 0n, refused: [] })
    for (const batch of this.#held.slice(this.#indexAfter(this.settled))) {
      batch.born = this.#lastBorn = now()
    }
  }

  onLinkDown(link: Link): void {
    this.#readers.delete(link)
    this.#settle()
  }

  announce(link: Link): void {
    if (this.published > 0n && link.isOpen) {
      const low = (this.#lastBorn >= link.horizon ? this.#held[0]?.header.first : undefined) ?? this.published + 1n
      link.send({ case: 'have', value: { low, watermark: this.published, age: toNanos(now() - this.#lastBorn) } }, this.source)
    }
  }

  holds(seq: bigint): boolean {
    return seq >= (this.#held[0]?.header.first ?? Infinity)
  }

  onGraft(link: Link, { watermark, resend }: Graft): void {
    const reader = this.#readers.get(link)
    if (reader) {
      const forgot = watermark < reader.answered
      Object.assign(reader, { child: true, sent: resend || forgot ? watermark : most(reader.sent, watermark), repairTo: this.published })
      this.feed(link)
    }
  }

  onPrune(link: Link): void {
    const reader = this.#readers.get(link)
    if (reader) {
      reader.child = false
    }
  }

  /** Sends a child what it lacks, as far as its stream has room. */
  feed(link: Link): void {
    const reader = this.#readers.get(link)
    while (reader?.child && reader.sent < this.published && link.channel.hasRoom()) {
      const start = this.#startFor(link)
      const batch = this.#held[this.#indexAfter(reader.sent > 0n ? reader.sent : start.start - 1n)]
      const last = this.#held.at(-1) ?? this.#expired
      if (batch) {
        const repair = lastSeq(batch) <= reader.repairTo
        this.#send(link, batch, { repair, scouted: batch.scouted && !repair, skipped: batch.header.first > reader.sent + 1n })
      } else if (last) {
        const age = link.channel.speaks('accounting') ? toNanos(now() - last.born) : 0n
        link.send({ case: 'scout', value: { header: last.header, expired: true, age, ...start } }, this.source)
      }
      reader.sent = batch ? lastSeq(batch) : this.published
    }
  }

  /** The word of a member that is leaving does not count, but its refusals are not repeated in the Confirm that does. */
  onConfirm(link: Link, { watermark, refused, direct }: Confirm, counts: boolean): void {
    const reader = this.#readers.get(link)
    if (!reader || direct || watermark > this.published) {
      return
    }
    reader.refused = reader.refused.filter(([, last]) => last > reader.answered)
    for (let i = 0; i < refused.length; i += 2) {
      const [first = 0n, last = 0n] = refused.slice(i, i + 2)
      if (last > most(this.settled, reader.refused.at(-1)?.[1] ?? 0n) && last <= watermark) {
        reader.refused.push([first, last])
      }
    }
    if (!counts) {
      return
    }
    let span = 0
    for (let seq = most(reader.answered, this.settled) + 1n; seq <= watermark; seq++) {
      while ((reader.refused[span]?.[1] ?? Infinity) < seq) {
        span++
      }
      if ((reader.refused[span]?.[0] ?? Infinity) > seq) {
        this.#held[this.#indexAfter(seq - 1n)]?.unconfirmed.delete(seq)
      }
    }
    reader.answered = most(reader.answered, watermark)
    this.#settle()
  }

  /** How many of our messages no member has confirmed or refused. */
  get unconfirmed(): number {
    return this.#held.reduce((sum, batch) => sum + batch.unconfirmed.size, 0)
  }

  tick(): void {
    for (let oldest; (oldest = this.#held[0]) && lastSeq(oldest) <= this.settled; ) {
      if (this.#settledBytes <= historyBytes && now() < oldest.born + historyAge) {
        return
      }
      this.#held.shift()
      this.#settledBytes -= oldest.cost
      this.#expired = { header: oldest.header, born: oldest.born }
    }
  }

  /** A batch is settled once each message is confirmed, or every neighbour has answered. */
  #settle(): void {
    const readers = [...this.#readers.values()]
    for (let batch; (batch = this.#held[this.#indexAfter(this.settled)]); ) {
      const last = lastSeq(batch)
      if (batch.unconfirmed.size > 0 && (readers.length === 0 || readers.some(({ answered }) => answered < last))) {
        break
      }
      this.settled = last
      this.refused += batch.unconfirmed.size
      batch.unconfirmed.clear()
      this.unsettledBytes -= batch.cost
      this.#settledBytes += batch.cost
    }
    this.tick()
  }

  /** Returns where a neighbour that is new to our source begins. */
  #startFor(link: Link): { start: bigint; startAge?: bigint; doubt?: bigint; priorAge?: bigint } {
    const expired = this.#expired
    const age = (born: number): bigint => toNanos(now() - born)
    if (link.horizon <= this.#firstBorn) {
      return { start: 1n, startAge: age(this.#firstBorn) }
    }
    if (expired && link.horizon <= expired.born) {
      // It joined among messages whose times we no longer know.
      const { first } = expired.header
      const doubted = { start: first, startAge: age(expired.born), doubt: first - 1n, priorAge: age(expired.born) + 1n }
      return link.channel.speaks('accounting') ? doubted : { start: 0n }
    }
    const owed = this.#held[partitionPoint(this.#held, ({ born }) => born >= link.horizon)]
    return { start: owed?.header.first ?? this.published + 1n, startAge: age(owed?.born ?? link.horizon) }
  }

  /** Returns the place of the first held batch that ends after a seq. */
  #indexAfter(seq: bigint): number {
    return partitionPoint(this.#held, (batch) => lastSeq(batch) > seq)
  }

  #send(link: Link, batch: Held, flags: { repair?: boolean; scouted: boolean; skipped?: boolean }): void {
    const header = { ...batch.header, root: new Uint8Array() }
    const start = flags.scouted || this.#readers.get(link)?.answered === 0n ? this.#startFor(link) : {}
    const body = encodeBody(batch.entries, link.channel.hello?.maxMessageSize ?? 0n)
    link.send({ case: 'data', value: { header, age: toNanos(now() - batch.born), ...start, ...flags } }, this.source, body)
  }
}

/** Returns the index of the first item that passes a test, which all later ones pass too. */
function partitionPoint<T>(items: T[], passes: (item: T) => boolean): number {
  let low = 0
  for (let high = items.length; low < high; ) {
    const middle = (low + high) >>> 1
    if (passes(items[middle] as T)) {
      high = middle
    } else {
      low = middle + 1
    }
  }
  return low
}
