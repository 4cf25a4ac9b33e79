// The "Batches" of docs/wire.md: bodies, roots and signatures.
import { createHash, verify as verifyDer } from 'node:crypto'
import { create } from '@bufbuild/protobuf'
import { publicKeyFromProtobuf } from '@libp2p/crypto/keys'
import type { PrivateKey } from '@libp2p/interface'
import * as varint from 'uint8-varint'
import { Uint8ArrayList } from 'uint8arraylist'
import { peekVarint, sameBytes, Violation, type NamedFrame } from './frames.ts'
import { HeaderSchema, type Header, type Name } from './gen/gossip_pb.js'

export const maxBatchCount = 1024
export const maxBatchBytes = 256 << 10
const maxFirst = 2n ** 62n - 1024n
const hashBytes = 32
const ecdsaKeyPrefix = Uint8Array.of(0x08, 3, 0x12) // protobuf: type 3, then the tag of the key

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

export function lastSeq({ header }: Batch): bigint {
  return header.first + BigInt(header.count - 1)
}

export function totalSize(entries: Entry[]): number {
  return entries.reduce((sum, entry) => sum + entry.size, 0)
}

export function entryOf(payload: Uint8Array): Entry {
  return { size: payload.length, hash: sha256(payload), payload }
}

/** Payloads larger than the receiver's limit become stubs. */
export function encodeBody(entries: Entry[], limit: bigint): Uint8Array {
  return Buffer.concat(
    entries.flatMap(({ size, hash, payload }) =>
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
    if (end > rest.length || size >= 2 ** 32) {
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
  return sha256(Buffer.concat(entries.flatMap(({ size, hash }) => [bigEndian(4, size), hash])))
}

export function signedBytes(name: Name, header: Header): Uint8Array {
  return Buffer.concat([
    Buffer.from('libp2p-gossip-tree/batch/1'),
    bigEndian(1, name.topic.length),
    name.topic,
    bigEndian(1, name.publisher.length),
    name.publisher,
    bigEndian(8, name.epoch),
    bigEndian(1, header.direct ? 1 : 0),
    bigEndian(8, header.first),
    bigEndian(4, header.count),
    bigEndian(8, header.time),
    header.root,
  ])
}

/** The key must be of a type that its peer ID embeds: Ed25519 or secp256k1. */
export async function sign(
  key: PrivateKey,
  name: Name,
  fields: Pick<Header, 'first' | 'time' | 'direct'>,
  entries: Entry[],
): Promise<Batch> {
  const header = create(HeaderSchema, { ...fields, count: entries.length, root: rootOf(entries) })
  header.signature = await key.sign(signedBytes(name, header))
  return { header, entries }
}

/** Returns the batch of a Data or Scout frame, or throws a Violation. */
export async function verify({ kind, name, body }: NamedFrame): Promise<Batch> {
  const header = kind.case === 'data' || kind.case === 'scout' ? kind.value.header : undefined
  if (!header) {
    throw new Violation('a batch has no header')
  }
  if (header.count < 1 || header.count > maxBatchCount || header.first < 1n || header.first > maxFirst) {
    throw new Violation(`a batch has ${header.count} messages from seq ${header.first}`)
  }
  if (header.key.length > 2048 || header.signature.length > 1024) {
    throw new Violation('a key or a signature is too long')
  }
  let entries: Entry[] = []
  if (kind.case === 'data') {
    entries = decodeBody(body, header.count)
    header.root = rootOf(entries)
  }
  if (header.root.length !== hashBytes || !(await isSigned(name, header))) {
    throw new Violation('a batch is not signed by its publisher')
  }
  return { header, entries }
}

async function isSigned(name: Name, header: Header): Promise<boolean> {
  const encoded = header.key.length > 0 ? header.key : name.publisher.subarray(2)
  if (!sameBytes(peerIdOf(encoded), name.publisher)) {
    return false
  }
  const bytes = signedBytes(name, header)
  try {
    if (!sameBytes(encoded.subarray(0, ecdsaKeyPrefix.length), ecdsaKeyPrefix)) {
      return await publicKeyFromProtobuf(encoded).verify(bytes, header.signature)
    }
    // js-libp2p reads neither ECDSA keys nor their signatures in the forms of the peer ID spec.
    const field = encoded.subarray(ecdsaKeyPrefix.length)
    const key = Buffer.from(field.subarray(varint.encodingLength(varint.decode(field))))
    return verifyDer('sha256', bytes, { key, format: 'der', type: 'spki' }, header.signature)
  } catch {
    return false // the key or the signature is malformed
  }
}

/** A peer ID is a multihash: of the key itself if that is short, else of its SHA-256. */
function peerIdOf(key: Uint8Array): Uint8Array {
  return Buffer.concat(key.length <= 42 ? [Uint8Array.of(0, key.length), key] : [Uint8Array.of(0x12, hashBytes), sha256(key)])
}

function sha256(bytes: Uint8Array): Uint8Array {
  return createHash('sha256').update(bytes).digest()
}

function bigEndian(length: number, value: number | bigint): Uint8Array {
  const bytes = Buffer.alloc(8)
  bytes.writeBigUInt64BE(BigInt.asUintN(64, BigInt(value)))
  return bytes.subarray(8 - length)
}
