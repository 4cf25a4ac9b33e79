// Signatures under the four types of key in the peer ID spec.
import { publicKeyFromProtobuf } from '@libp2p/crypto/keys'
import { ed25519 } from '@noble/curves/ed25519.js'
import { p256, p384, p521 } from '@noble/curves/nist.js'
import { secp256k1 } from '@noble/curves/secp256k1.js'
import { sha256 } from '@noble/hashes/sha2.js'
import * as varint from 'uint8-varint'
import { concat, prefixed, sameBytes } from './bytes.ts'

const ecdsaPrefix = Uint8Array.of(0x08, 3, 0x12) // protobuf: type 3, then the tag of the key

/** By the length of a key's DER form, which ends in its point. */
const curves = new Map([
  [91, { curve: p256, pointBytes: 65 }],
  [120, { curve: p384, pointBytes: 97 }],
  [158, { curve: p521, pointBytes: 133 }],
])

/**
 * Libraries differ in the curves and encodings that they take, and Go takes many. What may be good to the relay is
 * only 'unreadable': if that cost the link, one publisher could cut every client off.
 */
export type Verdict = 'signed' | 'forged' | 'unreadable'

/** The key is in protobuf form, or empty if the publisher's ID embeds it. */
export async function checkSignature(publisher: Uint8Array, key: Uint8Array, bytes: Uint8Array, signature: Uint8Array): Promise<Verdict> {
  const encoded = key.length > 0 ? key : publisher.subarray(2)
  // Go encodes a key anew before it compares that with the ID.
  if (!sameBytes(peerIdOf(encoded), publisher)) {
    return 'unreadable'
  }
  try {
    return await verdictUnder(encoded, bytes, signature)
  } catch {
    return 'unreadable' // Also RSA without Web Crypto, which a page has only in a secure context.
  }
}

async function verdictUnder(encoded: Uint8Array, bytes: Uint8Array, signature: Uint8Array): Promise<Verdict> {
  // js-libp2p reads neither ECDSA keys nor their signatures in the forms of the spec.
  if (sameBytes(encoded.subarray(0, ecdsaPrefix.length), ecdsaPrefix)) {
    const found = curves.get(varint.decode(encoded.subarray(ecdsaPrefix.length)))
    return found ? verdictOnCurve(found.curve, encoded.subarray(-found.pointBytes), bytes, signature) : 'unreadable'
  }
  const key = publicKeyFromProtobuf(encoded)
  if (key.type === 'secp256k1') {
    return verdictOnCurve(secp256k1, key.raw, bytes, signature)
  }
  if (await key.verify(bytes, signature)) {
    return 'signed'
  }
  // Platforms differ on points of small order. ZIP 215 allows all that any of them does.
  return key.type === 'Ed25519' && ed25519.verify(signature, bytes, key.raw, { zip215: true }) ? 'unreadable' : 'forged'
}

/** It takes either S, as Go does, and throws if the signature is not strict DER. */
function verdictOnCurve(curve: typeof p256, point: Uint8Array, bytes: Uint8Array, signature: Uint8Array): Verdict {
  const compact = curve.Signature.fromBytes(signature, 'der').toBytes('compact')
  return curve.verify(compact, sha256(bytes), point, { prehash: false, lowS: false }) ? 'signed' : 'forged'
}

/** A peer ID is a multihash: of the key itself if that is short, else of its SHA-256. */
function peerIdOf(key: Uint8Array): Uint8Array {
  return key.length <= 42 ? concat(Uint8Array.of(0), prefixed(key)) : concat(Uint8Array.of(0x12), prefixed(sha256(key)))
}
