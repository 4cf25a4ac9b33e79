// Prints what the package weighs in a browser bundle.
import { gzipSync } from 'node:zlib'
import { build } from 'esbuild'

const ours = "export * from './src/index.ts'"
const host = `
  export { createLibp2p } from 'libp2p'
  export { noise } from '@libp2p/noise'
  export { webSockets } from '@libp2p/websockets'
  export { yamux } from '@libp2p/yamux'
  export { multiaddr } from '@multiformats/multiaddr'`

async function weigh(contents: string, packages?: 'external'): Promise<{ minified: number; gzipped: number }> {
  const stdin = { contents, resolveDir: `${import.meta.dirname}/..` }
  const { outputFiles } = await build({ stdin, packages, bundle: true, minify: true, format: 'esm', platform: 'browser', write: false })
  const bundle = Buffer.concat(outputFiles.map((file) => file.contents))
  return { minified: bundle.length, gzipped: gzipSync(bundle, { level: 9 }).length }
}

const bare = await weigh(host)
const both = await weigh(`${ours}\n${host}`)
const rows = {
  'its own code': await weigh(ours, 'external'),
  'with its dependencies': await weigh(ours),
  'js-libp2p with WebSockets, Noise and yamux': bare,
  'both together': both,
  'added to js-libp2p': { minified: both.minified - bare.minified, gzipped: both.gzipped - bare.gzipped },
}
for (const [what, { minified, gzipped }] of Object.entries(rows)) {
  console.log(`| ${what} | ${Math.round(minified / 1000)} kB | ${Math.round(gzipped / 1000)} kB |`)
}
