// A reader's position, in the format of docs/store.md. Its times are the wall clock's.
import { sha256 } from '@noble/hashes/sha2.js'
import { CursorError } from './errors.ts'
import { most } from './seqs.ts'
import { bigEndian, concat, prefixed, sameBytes, utf8, viewOf } from './wire/bytes.ts'
import { maxSeq } from './wire/frames.ts'
import { sourceId, type SourceId } from './wire/names.ts'

const magic = utf8('gcur')
const version = 1
const headBytes = 37
const maxCursorBytes = 2 << 20
const maxMarks = 1024
/** Beyond the latest few, a source that has been silent for idleAge is left out. What it says later is dated after since. */
const fewMarks = 16
const idleAge = 3_600_000
/** How much later others may date a message than we do. */
export const drift = 1000
/** How long before we were last up to date a message may have been published that had yet to reach us. */
export const slack = 60_000

/** A Mark is how far a reader has been told of one source. */
export interface Mark {
  source: SourceId
  seq: bigint
  /** When that message was published, at the latest. */
  born: number
}

export class Position {
  /** Of a source that is not listed, the reader has had nothing that was published later, and wants nothing earlier. */
  since: number
  /** When the reader was last up to date. It is no earlier than since. */
  heard: number
  readonly #tag: Uint8Array
  readonly #marks = new Map<string, Mark>() // the longest idle comes first
  #cutAt = 0 // since, when a source was last left out for want of room
  #waived = 0

  constructor(signedName: Uint8Array, since: number) {
    this.#tag = sha256(signedName).subarray(0, 8)
    this.since = this.heard = since
  }

  static decode(signedName: Uint8Array, bytes: Uint8Array): Position {
    if (!(bytes instanceof Uint8Array) || bytes.length < 9 || bytes.length > maxCursorBytes || !sameBytes(bytes.subarray(0, 4), magic)) {
      throw new CursorError('the cursor is damaged, or is no cursor')
    }
    const view = viewOf(bytes)
    const end = bytes.length - 4
    if (crc32(bytes.subarray(0, end)) !== view.getUint32(end)) {
      throw new CursorError('the cursor is damaged: its checksum does not match')
    }
    if (bytes[4] !== version) {
      throw new CursorError(`the cursor has version ${view.getUint8(4)}, and this release reads version ${version}: use a newer one`)
    }
    const timeAt = (offset: number): number => Number(view.getBigInt64(offset)) / 1000
    if (end < headBytes || timeAt(21) < timeAt(13)) {
      throw new CursorError('the cursor is damaged')
    }
    const position = new Position(signedName, timeAt(13))
    if (!sameBytes(bytes.subarray(5, 13), position.#tag)) {
      throw new CursorError("the cursor is another topic's, or was taken under another secret")
    }
    position.heard = timeAt(21)
    position.#cutAt = timeAt(29)
    for (let start = headBytes; start < end; ) {
      const tail = start + 1 + view.getUint8(start)
      const source = tail > start + 1 && tail + 24 <= end && sourceId(bytes.subarray(start + 1, tail), view.getBigUint64(tail))
      if (!source || view.getBigUint64(tail + 8) > maxSeq || position.#marks.has(source.key) || position.#marks.size === maxMarks) {
        throw new CursorError('the cursor is damaged')
      }
      position.#marks.set(source.key, { source, seq: view.getBigUint64(tail + 8), born: timeAt(tail + 16) })
      start = tail + 24
    }
    return position
  }

  get marks(): Iterable<Mark> {
    return this.#marks.values()
  }

  /** Whether sources were left out so lately that others' messages, still on their way, may now pass for read. */
  get isCut(): boolean {
    return this.#cutAt !== 0 && this.heard - this.#cutAt < slack
  }

  advance({ source, seq, born }: Mark): void {
    const old = this.#marks.get(source.key)
    this.#marks.delete(source.key)
    this.#marks.set(source.key, { source, seq: most(seq, old?.seq ?? 0n), born: Math.max(born, old?.born ?? 0) })
    for (const oldest of old ? [] : this.#marks.values()) {
      const idle = this.heard - oldest.born > idleAge
      if (this.#marks.size <= (idle ? fewMarks : maxMarks)) {
        return
      }
      this.#marks.delete(oldest.source.key)
      this.since = Math.max(this.since, oldest.born + drift)
      this.#cutAt = idle ? this.#cutAt : this.since
      this.hear(this.since)
    }
  }

  hear(time: number): void {
    this.heard = Math.max(this.heard, time)
  }

  /** Notes that a reader which resumes need not be told of what it has missed before a time. */
  waive(time: number): void {
    this.#waived = Math.max(this.#waived, time)
  }

  encode(): Uint8Array {
    const since = Math.max(this.since, Math.min(this.#waived, this.heard - slack))
    const time = (milliseconds: number): Uint8Array => bigEndian(8, Math.round(milliseconds * 1000))
    const marks = [...this.marks].map(({ source, seq, born }) =>
      concat(prefixed(source.publisher), bigEndian(8, source.epoch), bigEndian(8, seq), time(born)),
    )
    const bytes = concat(magic, Uint8Array.of(version), this.#tag, time(since), time(this.heard), time(this.#cutAt), ...marks)
    return concat(bytes, bigEndian(4, crc32(bytes)))
  }
}

function crc32(bytes: Uint8Array): number {
  let crc = -1
  for (const byte of bytes) {
    crc ^= byte
    for (let bit = 0; bit < 8; bit++) {
      crc = (crc >>> 1) ^ (0xedb88320 & -(crc & 1))
    }
  }
  return ~crc >>> 0
}
