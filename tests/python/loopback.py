"""An HTTP server on loopback, which can be told to fail."""

import functools
import http.server
import threading
from contextlib import contextmanager


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        faults = next((f for end, f in self.server.faults.items() if path.endswith(end)), [])
        if query != self.server.signature:
            self.send_error(403)
        elif not faults:
            super().do_GET()
        elif (fault := faults.pop()) != "reset":
            self.send_error(fault)

    def send_header(self, keyword, value):
        if keyword not in self.server.untold:
            super().send_header(keyword, value)

    def copyfile(self, source, output):
        contents = source.read()
        if self.path.endswith(self.server.cut or "\0") and self.server.cuts_left:
            self.server.cuts_left -= 1
            contents = contents[: len(contents) // 2]
        if not self.path.endswith(("/", ".json")):
            self.server.downloads.append(self.path)
        output.write(contents)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.signature = ""  # The query that every GET must have.
        server.faults = {}  # By a path's ending: the next GETs' statuses, or "reset" to hang up.
        server.cut = None  # The ending of the paths whose files break off halfway.
        server.cuts_left = 99
        server.untold = ()  # The headers that are left out.
        server.downloads = []  # The paths that were sent, less listings and JSON.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
