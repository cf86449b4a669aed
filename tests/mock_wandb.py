"""As much of W&B's API as a grid sweep needs, for `mock_hub.serving` to put on loopback."""

import gzip
import json
from collections import defaultdict
from itertools import product

import yaml
from mock_hub import QuietHandler


class SweepServer:
    def __init__(self, sweep):
        self.sweep, self.runs, self.history = sweep, {}, defaultdict(list)
        values = {key: choice["values"] for key, choice in sweep["parameters"].items()}
        grid = [dict(zip(values, trial, strict=True)) for trial in product(*values.values())]
        self.trials = {f"trial{number}": trial for number, trial in enumerate(grid)}
        self.waiting = list(self.trials)

    def graphql(self, query, variables):
        if "SweepWithRuns" in query:
            return {"project": {"sweep": {"config": yaml.safe_dump(self.sweep), "runs": {"edges": []}}}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "agentHeartbeat" in query:
            names = [] if json.loads(variables["runState"]) else [self.waiting.pop(0)]
            commands = [{"type": "run", "run_id": name, "program": "", "args": self._args(name)} for name in names]
            return {"agentHeartbeat": {"commands": json.dumps(commands)}}
        if "upsertBucket" in query:
            self.runs.setdefault(variables["name"], variables)
            project = {"id": "p", "name": variables["project"], "entity": {"id": "e", "name": "team"}}
            return {"upsertBucket": {"bucket": {"id": "b", "name": variables["name"], "project": project}}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": []}}
        if "viewer" in query:
            return {"viewer": {"id": "u", "entity": "team", "username": "me", "teams": {"edges": []}}}
        return {}

    def _args(self, name):
        return {key: {"value": value} for key, value in self.trials[name].items()}

    def handler(server):
        class Handler(QuietHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                request, reply = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] else body), {}
                if self.path.endswith("file_stream"):
                    lines = request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
                    server.history[self.path.split("/")[-2]] += map(json.loads, lines)
                else:
                    reply = {"data": server.graphql(request["query"], request.get("variables"))}
                self.answer(200, json.dumps(reply).encode(), Content_Type="application/json")

        return Handler
