// The "Batches" of docs/wire.md: bodies, roots and signatures.
import { create } from '@bufbuild/protobuf'
import { publicKeyToProtobuf } from '@libp2p/crypto/keys'
import type { PrivateKey } from '@libp2p/interface'
import { sha256 } from '@noble/hashes/sha2.js'
import * as varint from 'uint8-varint'
import { Uint8ArrayList } from 'uint8arraylist'
import { HeaderSchema, type Header } from '../../gen/gossip_pb.js'
import { bigEndian, concat, prefixed, utf8 } from './bytes.ts'
import { maxBatchBytes, maxSeq, peekVarint, Violation, type NamedFrame } from './frames.ts'
import { checkSignature } from './keys.ts'
import type { SourceId } from './names.ts'

export const maxBatchCount = 1024
/** What holding a message is taken to cost, beyond its payload. */
export const messageCost = 256
const hashBytes = 32
const domain = utf8('libp2p-gossip-tree/batch/1')

/** An Entry is one message of a batch. A stub has no payload. */
export interface Entry {
  size: number
  hash: Uint8Array
  payload?: Uint8Array
}

/** A Batch has a good signature. One that a Scout announces has no entries. */
export interface Batch {
  header: Header
  entries: Entry[]
}

export function lastSeq({ header }: Pick<Batch, 'header'>): bigint {
  return header.first + BigInt(header.count - 1)
}

function totalSize(entries: Entry[]): number {
  return entries.reduce((sum, entry) => sum + entry.size, 0)
}

export function costOf({ entries }: Batch): number {
  return entries.reduce((sum, { payload }) => sum + messageCost + (payload?.length ?? 0), 0)
}

export function entryOf(payload: Uint8Array): Entry {
  return { size: payload.length, hash: sha256(payload), payload }
}

/** Payloads larger than the receiver's limit become stubs. */
export function encodeBody(entries: Entry[], limit: bigint): Uint8Array {
  return concat(
    ...entries.flatMap(({ size, hash, payload }) =>
      payload && size <= limit ? [varint.encode(size * 2), payload] : [varint.encode(size * 2 + 1), hash],
    ),
  )
}

function decodeBody(body: Uint8Array, count: number): Entry[] {
  const rest = new Uint8ArrayList(body)
  const entries = Array.from({ length: count }, (): Entry => {
    const prefix = peekVarint(rest)
    if (!prefix) {
      throw new Violation(`a body has fewer than ${count} messages`)
    }
    const size = Math.floor(prefix.value / 2)
    const isStub = prefix.value % 2 === 1
    const end = prefix.length + (isStub ? hashBytes : size)
    if (end > rest.length || size >= 2 ** 31) {
      throw new Violation(`a message of ${size} bytes does not fit its body`)
    }
    const bytes = rest.subarray(prefix.length, end)
    rest.consume(end)
    return isStub ? { size, hash: bytes } : entryOf(bytes)
  })
  if (rest.length > 0) {
    throw new Violation(`a body has more than ${count} messages`)
  }
  if (count > 1 && totalSize(entries) > maxBatchBytes) {
    throw new Violation(`a batch of ${count} messages has ${totalSize(entries)} bytes`)
  }
  return entries
}

function rootOf(entries: Entry[]): Uint8Array {
  return sha256(concat(...entries.flatMap(({ size, hash }) => [bigEndian(4, size), hash])))
}

/** The topic is the name that is signed, which for a private topic is not that of the frame. */
export function signedBytes(topic: Uint8Array, source: Pick<SourceId, 'publisher' | 'epoch'>, header: Header): Uint8Array {
  return concat(
    domain,
    prefixed(topic),
    prefixed(source.publisher),
    bigEndian(8, source.epoch),
    bigEndian(1, header.direct ? 1 : 0),
    bigEndian(8, header.first),
    bigEndian(4, header.count),
    bigEndian(8, header.time),
    header.root,
  )
}

export async function sign(
  key: PrivateKey,
  topic: Uint8Array,
  source: SourceId,
  fields: Pick<Header, 'first' | 'time' | 'direct'>,
  entries: Entry[],
): Promise<Batch> {
  const header = create(HeaderSchema, { ...fields, count: entries.length, root: rootOf(entries) })
  if (source.publisher[0] !== 0) {
    header.key = publicKeyToProtobuf(key.publicKey) // The ID is only its hash.
  }
  header.signature = await key.sign(signedBytes(topic, source, header))
  return { header, entries }
}

/** Returns the header of a frame whose kind has one. */
export function headerOf({ kind }: NamedFrame): Header | undefined {
  if (kind.case !== 'data' && kind.case !== 'stored' && kind.case !== 'scout' && kind.case !== 'lack') {
    return undefined
  }
  if (!kind.value.header) {
    throw new Violation('a batch has no header')
  }
  return kind.value.header
}

/** Returns a frame's batch, or throws a Violation. There is no batch if we cannot read its key or signature. */
export async function verify(topic: Uint8Array, { kind, name, body }: NamedFrame, header: Header): Promise<Batch | undefined> {
  if (header.count < 1 || header.count > maxBatchCount || header.first < 1n || header.first > maxSeq - BigInt(maxBatchCount)) {
    throw new Violation(`a batch has ${header.count} messages from seq ${header.first}`)
  }
  if (header.key.length > 2048 || header.signature.length > 1024) {
    throw new Violation('a key or a signature is too long')
  }
  let entries: Entry[] = []
  if (kind.case === 'data' || kind.case === 'stored') {
    entries = decodeBody(body, header.count)
    header.root = rootOf(entries)
  }
  if (header.root.length !== hashBytes) {
    throw new Violation(`a root has ${header.root.length} bytes`)
  }
  const verdict = await checkSignature(name.publisher, header.key, signedBytes(topic, name, header), header.signature)
  if (verdict === 'forged') {
    throw new Violation('a batch is not signed by its publisher')
  }
  return verdict === 'signed' ? { header, entries } : undefined
}
