"""Serve the working directory on loopback with HTTP range requests, and print the port."""

import http.server
import pathlib
import re


class RangeRequestHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = pathlib.Path(self.path[1:].partition("?")[0])
        if not path.is_file():
            return self.send_error(404)
        content = body = path.read_bytes()
        match = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.send_response(206 if match else 200)
        if match:
            start, body = int(match[1]), content[int(match[1]) : int(match[2]) + 1]
            self.send_header(
                "Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(content)}"
            )
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()


if __name__ == "__main__":
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), RangeRequestHandler)
    print(server.server_port, flush=True)
    server.serve_forever()
