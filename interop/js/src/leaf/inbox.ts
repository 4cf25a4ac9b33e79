// "Receiving" and "Confirming" of docs/wire.md, for a peer with one neighbour
// and no store: a hole that this neighbour cannot fill is a gap at once.
import { create } from '@bufbuild/protobuf'
import { base58btc } from 'multiformats/bases/base58'
import { lastSeq, type Batch } from './batch.ts'
import { maxSpans, sameBytes } from './frames.ts'
import { NameSchema, type Answer, type Data, type Have, type Name, type Scout } from './gen/gossip_pb.js'
import type { Link, Report } from './types.ts'

const maxSources = 4096

type Span = [first: bigint, last: bigint]

interface Source {
  name: Name
  /** Undefined until a verified header has shown where we begin. */
  watermark?: bigint
  /** What we lack below the watermark, in rising order. */
  missing: Span[]
}

/** What has been said about a source on the present link. */
interface Feed {
  grafted: boolean
  /** The watermark at which we last had the neighbour send everything again. */
  resentAt?: bigint
  confirmed: bigint
  /** How far the neighbour has said that it can supply the source. */
  offered: bigint
}

export class Inbox {
  readonly #report: Report
  readonly #sources = new Map<string, Source>() // the least recently used comes first
  #feeds = new WeakMap<Source, Feed>()
  #lastDirect = 0n

  constructor(report: Report) {
    this.#report = report
  }

  linkUp(): void {
    this.#feeds = new WeakMap()
    this.#lastDirect = 0n
  }

  /** Tells a new neighbour how far we are with what it has published. */
  confirmPublisher(link: Link): void {
    for (const source of this.#sources.values()) {
      if (isPublisher(link, source.name)) {
        this.#confirm(link, source)
      }
    }
  }

  /** Tells a leaving neighbour our watermarks, with nothing on offer. */
  sendHaves(link: Link): void {
    for (const { name, watermark } of this.#sources.values()) {
      if (watermark) {
        link.channel.send({ name, kind: { case: 'have', value: { low: watermark + 1n, watermark } } })
      }
    }
  }

  /** Returns a test of whether we have all that the neighbour has named up to this Answer. */
  goal(link: Link, topic: Uint8Array, { epoch, published, direct }: Answer): () => boolean {
    const offers = [...this.#sources.values()].map((source) => ({ source, seq: this.#feed(source).offered }))
    if (published > 0n) {
      const publisher = link.channel.peer.toMultihash().bytes
      offers.push({ source: this.#source(create(NameSchema, { topic, publisher, epoch })), seq: published })
    }
    return () => this.#lastDirect >= direct && offers.every(({ source, seq }) => (source.watermark ?? 0n) >= seq)
  }

  onHave(link: Link, name: Name, { low, watermark }: Have): void {
    if (low <= watermark) {
      this.#onOffer(link, this.#source(name), watermark)
    }
  }

  onScout(link: Link, name: Name, scout: Scout, batch: Batch): void {
    const source = this.#source(name)
    const last = lastSeq(batch)
    if (!scout.expired) {
      if (scout.start > 0n) {
        begin(source, scout.start, batch.header.first)
      }
      this.#onOffer(link, source, last)
      return
    }
    this.#skipTo(source, begin(source, scout.start || last + 1n, last + 1n), last)
    this.#confirm(link, source)
  }

  onData(link: Link, name: Name, data: Data, batch: Batch): void {
    if (batch.header.direct) {
      this.#onDirect(link, name, batch)
      return
    }
    const source = this.#source(name)
    const feed = this.#feed(source)
    const { first } = batch.header
    const watermark = begin(source, data.start || first, first)
    if (first > watermark + 1n && !data.skipped) {
      // We keep nothing out of order, so this batch must come again.
      if (feed.resentAt !== watermark) {
        feed.resentAt = watermark
        this.#graft(link, source, true)
      }
      return
    }
    if (first > watermark) {
      this.#skipTo(source, watermark, first - 1n)
      for (const stub of this.#deliver(name, batch)) {
        addMissing(source, stub)
      }
      source.watermark = lastSeq(batch)
      this.#confirm(link, source)
    }
    if (!feed.grafted) {
      this.#graft(link, source, false)
    }
  }

  #onDirect(link: Link, name: Name, batch: Batch): void {
    if (isPublisher(link, name) && batch.header.first > this.#lastDirect) {
      this.#lastDirect = lastSeq(batch)
      const refused = this.#deliver(name, batch).flat()
      link.channel.send({ name, kind: { case: 'confirm', value: { direct: true, watermark: this.#lastDirect, refused } } })
    }
  }

  #onOffer(link: Link, source: Source, seq: bigint): void {
    const feed = this.#feed(source)
    if (seq > feed.offered) {
      feed.offered = seq
    }
    if (!feed.grafted && seq > (source.watermark ?? 0n)) {
      this.#graft(link, source, false)
    }
  }

  #graft(link: Link, source: Source, resend: boolean): void {
    this.#feed(source).grafted = true
    link.channel.send({ name: source.name, kind: { case: 'graft', value: { watermark: source.watermark ?? 0n, resend } } })
  }

  /** Reports a batch's messages, and returns the seqs of its stubs. */
  #deliver(name: Name, { header, entries }: Batch): Span[] {
    const from = base58btc.baseEncode(name.publisher)
    return entries.flatMap(({ payload }, i): Span[] => {
      const seq = header.first + BigInt(i)
      this.#report(payload ? { event: 'message', from, data: payload, direct: header.direct } : { event: 'gap', from, count: 1 })
      return payload ? [] : [[seq, seq]]
    })
  }

  #skipTo(source: Source, watermark: bigint, seq: bigint): void {
    if (seq > watermark) {
      this.#report({ event: 'gap', from: base58btc.baseEncode(source.name.publisher), count: Number(seq - watermark) })
      addMissing(source, [watermark + 1n, seq])
      source.watermark = seq
    }
  }

  #confirm(link: Link, source: Source): void {
    const { name, watermark = 0n, missing } = source
    const feed = this.#feed(source)
    const { confirmed } = feed
    if (watermark <= confirmed || !link.answered) {
      return
    }
    const refused = (isPublisher(link, name) ? missing : [])
      .filter(([, last]) => last > confirmed)
      .flatMap(([first, last]) => [first > confirmed ? first : confirmed + 1n, last])
    feed.confirmed = watermark
    link.channel.send({ name, kind: { case: 'confirm', value: { watermark, refused } } })
  }

  #source({ topic, publisher, epoch }: Name): Source {
    const key = `${Buffer.from(publisher).toString('hex')}/${epoch}`
    const source = this.#sources.get(key) ?? {
      name: create(NameSchema, { topic: Buffer.from(topic), publisher: Buffer.from(publisher), epoch }),
      missing: [],
    }
    this.#sources.delete(key)
    this.#sources.set(key, source)
    const [oldest] = this.#sources.keys()
    if (this.#sources.size > maxSources && oldest !== undefined) {
      this.#sources.delete(oldest)
    }
    return source
  }

  #feed(source: Source): Feed {
    const feed = this.#feeds.get(source) ?? { grafted: false, confirmed: 0n, offered: 0n }
    this.#feeds.set(source, feed)
    return feed
  }
}

function isPublisher(link: Link, name: Name): boolean {
  return sameBytes(link.channel.peer.toMultihash().bytes, name.publisher)
}

/** Returns the watermark, which a new source takes from start. Start is unsigned, so a header must cap it. */
function begin(source: Source, start: bigint, cap: bigint): bigint {
  if (source.watermark === undefined) {
    source.watermark = (start < cap ? start : cap) - 1n
    if (source.watermark > 0n) {
      addMissing(source, [1n, source.watermark])
    }
  }
  return source.watermark
}

/** With too many spans the oldest two become one, which only claims less than we hold. */
function addMissing({ missing }: Source, span: Span): void {
  missing.push(span)
  const [oldest, next] = missing
  if (missing.length > maxSpans && oldest && next) {
    missing.splice(0, 2, [oldest[0], next[1]])
  }
}
