// Bundles the page, and serves it from memory.
import { once } from 'node:events'
import { createServer, type Server } from 'node:http'
import { basename, extname } from 'node:path'

import { build } from 'esbuild'

/** Files by their path in the URL. */
export type Site = Map<string, Uint8Array | string>

const mediaTypes = new Map([['.html', 'text/html'], ['.css', 'text/css'], ['.js', 'text/javascript']])

export async function bundlePage(): Promise<Site> {
  const { outputFiles } = await build({
    absWorkingDir: import.meta.dirname,
    entryPoints: ['page/index.html', 'page/style.css', 'page/main.ts'],
    loader: { '.html': 'copy' },
    bundle: true,
    format: 'esm',
    minify: true,
    sourcemap: true,
    outdir: 'site',
    write: false,
  })
  return new Map(outputFiles.map((file) => [`/${basename(file.path)}`, file.contents]))
}

/** Serves the site on 127.0.0.1. Files that are added to it later are served too. */
export async function serve(site: Site, port: number): Promise<Server> {
  const server = createServer((request, response) => {
    const path = (request.url ?? '').replace(/\?.*/, '').replace(/^\/$/, '/index.html')
    const file = site.get(path)
    response.writeHead(file === undefined ? 404 : 200, {
      'Content-Type': `${mediaTypes.get(extname(path)) ?? 'text/plain'}; charset=utf-8`,
      'Cache-Control': 'no-store',
      'X-Content-Type-Options': 'nosniff',
    })
    response.end(file)
  })
  try {
    await once(server.listen(port, '127.0.0.1'), 'listening')
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error
    throw new Error(`port ${port} of 127.0.0.1 is taken; let the system pick a free one with: npm run example -- --port 0`, { cause: error })
  }
  return server
}
