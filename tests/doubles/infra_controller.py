"""NVIDIA's infra controller, as far as NVLink partitions go, with its awkward habits.

It follows the handlers of the REST API 1.6.0. Nothing happens until `advance` moves its clock.
"""

import json
import re
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit
from uuid import uuid4

ORG = "acme"
SITE = "0d5c1f7e-6a0b-4c59-9a57-3f4f6f1b2c10"
GPUS = 4

CREATE_SECONDS = 46
ATTACH_SECONDS = 300
LINGER_SECONDS = 400  # A replaced row can outlast its successor's becoming Ready.
GRACE_SECONDS = 90  # For which a repeated request is recognised as such.

PARTITION = "nvLinklogicalPartitionId"  # As full interface objects spell it.


class Refused(Exception):
    pass


class InfraController:
    def __init__(self):
        self.token = "first-token"
        self.spelling = PARTITION
        self.largest_page = 100
        self.stuck = set()  # Instances that never finish joining a partition but their first.
        self.broken = set()  # Instances whose interfaces there end in Error.
        self.requests = []  # (method, path, status)
        self.rewirings = []  # (instance name, partition name) of each change that was begun.
        self.partitions, self.instances, self.interfaces = {}, {}, []
        self._faults = []
        self._offset = 0.0
        self._lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.controller = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def settings(self, folder, **more):
        """fabricfit's `nvlink` section for this controller."""
        (folder / "token").write_text(f"{self.token}\n")
        where = {"url": self.url, "org": ORG, "site": SITE, "token_file": str(folder / "token")}
        return where | more

    def add_partition(self, name, description=None, status="Ready"):
        with self._lock:
            partition = self._new(name=name, description=description, siteId=SITE, status=status)
            self.partitions[partition["id"]] = partition
            return partition["id"]

    def add_instance(self, name, domain, partition, labels=None):
        with self._lock:
            instance = self._new(name=name, labels=labels, siteId=SITE, status="Ready")
            self.instances[instance["id"]] = instance | {"_domain": domain, "_first": partition}
            for device in range(GPUS if partition else 0):
                row = self._new_interface(instance["id"], partition, device)
                row.update(status="Ready", nvLinkDomainId=domain)
            return instance["id"]

    def rewire(self, name, partition):
        """As another client would."""
        wanted = [{"nvLinkLogicalPartitionId": partition, "deviceInstance": d} for d in range(GPUS)]
        with self._lock:
            self._patch_instance({}, {"nvLinkInterfaces": wanted}, self._id_of(name))

    def fail(self, method, status, times=1, *, lands=False, retry_after=None):
        """Answer the next requests with this status, after acting on them if they land."""
        with self._lock:
            self._faults += [(method, status, lands, retry_after)] * times

    def advance(self, seconds):
        with self._lock:
            self._offset += seconds
            for partition in list(self.partitions.values()):
                if partition["status"] == "Deleting":
                    del self.partitions[partition["id"]]
                elif partition["status"] == "Pending" and self._age(partition) >= CREATE_SECONDS:
                    self._set(partition, "Ready")
            for row in list(self.interfaces):
                if row["status"] == "Deleting" and self._age(row) >= LINGER_SECONDS:
                    self.interfaces.remove(row)
                elif row["status"] == "Pending" and self._age(row) >= ATTACH_SECONDS:
                    self._finish(row)

    def wiring(self, name):
        """The partition names and statuses of an instance's interfaces, less replaced ones."""
        with self._lock:
            rows = (row for row in self._rows(self._id_of(name)) if row["status"] != "Deleting")
            return {(self.partitions[row[PARTITION]]["name"], row["status"]) for row in rows}

    def partition_names(self):
        with self._lock:
            return sorted(partition["name"] for partition in self.partitions.values())

    def answer(self, method, target, authorization, body):
        """The status, headers and body."""
        url = urlsplit(target)
        with self._lock:
            fault = next((each for each in self._faults if each[0] == method), None)
            try:
                if authorization != f"Bearer {self.token}":
                    raise Refused(401, "Invalid authorization token")
                if fault:
                    self._faults.remove(fault)
                if not fault or fault[2]:
                    reply = self._route(method, url.path, parse_qs(url.query), body)
                if fault:
                    raise Refused(fault[1], "The request could not be completed")
            except Refused as refusal:
                status, message = refusal.args
                headers = {"Retry-After": str(fault[3])} if fault and fault[3] else {}
                reply = status, headers, {"source": "nico", "message": message, "data": None}
            self.requests.append((method, url.path, reply[0]))
            status, headers, document = reply
            return status, headers, document if isinstance(document, str) else json.dumps(document)

    def _route(self, method, path, query, body):
        for pattern, handler in {
            "GET instance": self._list_instances,
            "PATCH instance/(.+)": self._patch_instance,
            "GET nvlink-interface": self._list_interfaces,
            "GET nvlink-logical-partition": self._list_partitions,
            "POST nvlink-logical-partition": self._create_partition,
            "DELETE nvlink-logical-partition/(.+)": self._delete_partition,
        }.items():
            request = f"{method} {path.removeprefix(f'/v2/org/{ORG}/nico/')}"
            if match := re.fullmatch(pattern, request):
                return handler(query, body, *match.groups())
        raise Refused(404, "Not Found")

    def _list_instances(self, query, _):
        return self._page(list(self.instances.values()), query)

    def _list_partitions(self, query, _):
        return self._page(list(self.partitions.values()), query)

    def _list_interfaces(self, query, _):
        wanted = query.get("instanceId", self.instances)
        for instance in set(wanted) - self.instances.keys():
            raise Refused(404, f"Could not find Instance with ID: {instance} specified in query")
        rows = [dict(row) for row in self.interfaces if row["instanceId"] in wanted]
        for row in rows:
            row[self.spelling] = row.pop(PARTITION)
        return self._page(rows, query)

    def _page(self, items, query):
        number, size = int(query.get("pageNumber", [1])[0]), int(query.get("pageSize", [20])[0])
        if size > 100 or number < 1:
            raise Refused(400, "Failed to validate pagination request data")
        size = min(size, self.largest_page)
        header = json.dumps({"pageNumber": number, "pageSize": size, "total": len(items)})
        return (
            200,
            {"X-Pagination": header},
            list(map(_public, items))[(number - 1) * size :][:size],
        )

    def _create_partition(self, _, body):
        if body.get("siteId") != SITE:
            raise Refused(404, "Could not find Site")
        if body["name"] in self.partition_names():
            raise Refused(409, "Another NVLink Logical Partition with this name already exists")
        made = self.add_partition(body["name"], body.get("description"), "Pending")
        return 201, {}, _public(self.partitions[made])

    def _delete_partition(self, _, __, partition):
        if partition not in self.partitions:
            raise Refused(404, "Could not retrieve NVLink Logical Partition to delete")
        if any(row[PARTITION] == partition for row in self.interfaces):
            raise Refused(400, "Instances are associated with this NVLink Logical Partition")
        self._set(self.partitions[partition], "Deleting")
        return 202, {}, "Deletion request was accepted"

    def _patch_instance(self, _, body, instance):
        if instance not in self.instances:
            raise Refused(404, "Could not retrieve Instance to update")
        asked = body["nvLinkInterfaces"]
        wanted = [(each["nvLinkLogicalPartitionId"], each["deviceInstance"]) for each in asked]
        for partition, device in wanted:
            if self.partitions.get(partition, {}).get("status") != "Ready":
                raise Refused(400, f"NVLink Logical Partition: {partition} is not in Ready state")
            if device not in range(GPUS):
                raise Refused(400, "deviceInstance must be between 0 and 3")
        if self._starts_over(instance, wanted):
            for row in self._rows(instance):
                self._set(row, "Deleting")
            for partition, device in wanted:
                self._new_interface(instance, partition, device)
            names = self.instances[instance]["name"], self.partitions[wanted[0][0]]["name"]
            self.rewirings.append(names)
        return 200, {}, _public(self.instances[instance])

    def _starts_over(self, instance, wanted):
        """Otherwise it answers 200 and does nothing: for an empty list, a subset, a recent repeat
        and even a return to rows that have only just begun Deleting."""
        latest = {(row[PARTITION], row["deviceInstance"]): row for row in self._rows(instance)}
        rows = [latest.get(each) for each in wanted]
        return (
            None in rows
            or len({row["status"] for row in rows}) > 1
            or any(
                row["status"] == "Error"
                or (row["status"] != "Ready" and self._age(row) > GRACE_SECONDS)
                for row in rows
            )
        )

    def _finish(self, row):
        instance = self.instances[row["instanceId"]]
        away = row[PARTITION] != instance["_first"]
        row["gpuGuid"] = str(uuid4().int >> 64)
        if away and instance["name"] in self.broken:
            self._set(row, "Error")
        elif not (away and instance["name"] in self.stuck):
            row["nvLinkDomainId"] = instance["_domain"]
            self._set(row, "Ready")

    def _new_interface(self, instance, partition, device):
        row = self._new(instanceId=instance, deviceInstance=device, status="Pending")
        row |= {PARTITION: partition, "nvLinkDomainId": None, "gpuGuid": None}
        self.interfaces.append(row)
        return row

    def _new(self, status, **fields):
        made = {"id": str(uuid4()), **fields}
        self._set(made, status)
        return made | {"created": made["updated"]}

    def _set(self, subject, status):
        now = time.time() + self._offset
        stamp = datetime.fromtimestamp(now, UTC).isoformat().replace("+00:00", "Z")
        subject.update(status=status, updated=stamp, _updated=now)

    def _age(self, subject):
        return time.time() + self._offset - subject["_updated"]

    def _rows(self, instance):
        return [row for row in self.interfaces if row["instanceId"] == instance]

    def _id_of(self, name):
        return next(key for key, each in self.instances.items() if each["name"] == name)


def _public(subject):
    return {key: value for key, value in subject.items() if not key.startswith("_")}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, text = self.server.controller.answer(
            self.command, self.path, self.headers.get("Authorization"), json.loads(sent or "null")
        )
        kind = "application/json" if text.startswith(("{", "[")) else "text/plain"
        body = text.encode()
        self.send_response(status)
        for key, value in {**headers, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PATCH = do_DELETE = _serve  # noqa: N815

    def log_message(self, *_):
        pass
