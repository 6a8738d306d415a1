"""Runs one of OpenStack's APIs on SQLite, in the working directory.

    stack.py migrate|serve keystone|neutron|octavia|nova ADDRESS

Octavia and Nova also answer POST /lab, which stands in for what has no API.
"""
import functools
import gc
import json
import os
import sqlite3
import sys
import threading
import time
import types
from wsgiref import simple_server

import sqlalchemy

ACTION, SERVICE, ADDRESS = sys.argv[1:]
sys.argv[:] = [SERVICE, "--config-file", f"{os.getcwd()}/{SERVICE}.conf"]
CELL = "11111111-1111-1111-1111-111111111111"

# The services spend much of their time collecting garbage, and compiling statements that they have compiled before.
gc.set_threshold(200_000, 50, 100)
sqlalchemy.create_engine = functools.partial(sqlalchemy.create_engine, query_cache_size=20_000)


def make_database(name, metadata=None):
    """Makes the tables from the models, as most of the migrations do not run on SQLite."""
    # Without a write-ahead log, readers and writers lock each other out.
    sqlite3.connect(f"{name}.db").execute("pragma journal_mode=wal").close()
    engine = sqlalchemy.create_engine(f"sqlite:///{name}.db")
    if metadata is not None:
        with engine.begin() as connection:
            connection.exec_driver_sql("pragma synchronous=off")
            metadata.create_all(connection)
    return engine


def listen(port, app):
    simple_server.WSGIServer.request_queue_size = 128
    simple_server.make_server(ADDRESS, port, app).serve_forever()


def with_lab(app, order):
    def route(environ, start):
        if environ["PATH_INFO"] != "/lab":
            return app(environ, start)
        order(**json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))))
        start("204 No Content", [])
        return []
    return route


def migrate_keystone():
    import subprocess
    make_database("keystone")
    manage = ["keystone-manage"] + sys.argv[1:]
    subprocess.run(manage + ["db_sync"], check=True)
    subprocess.run(manage + ["bootstrap", "--bootstrap-password", "lab", "--bootstrap-region-id", "RegionOne",
                             "--bootstrap-public-url", f"http://{ADDRESS}:5000/v3"], check=True)


def serve_keystone():
    from keystone.server import wsgi
    listen(5000, wsgi.initialize_public_application())


def migrate_neutron():
    from neutron.db.migration.models import head
    make_database("neutron", head.get_metadata())


def serve_neutron():
    from neutron.cmd.eventlet import server
    from neutron.db.migration.models import head  # noqa: F401
    from sqlalchemy import orm
    orm.configure_mappers()  # or a list of ports fails, if it is the first query
    server.main()


def migrate_octavia():
    from octavia.common import constants
    from octavia.db import base_models, models
    engine = make_database("octavia", base_models.BASE.metadata)
    lookups = {
        "ProvisioningStatus": "PROVISIONING_STATUSES", "OperatingStatus": "OPERATING_STATUSES",
        "HealthMonitorType": "HEALTH_MONITOR_TYPES", "Algorithm": "LB_ALGORITHMS", "Protocol": "PROTOCOLS",
        "SessionPersistenceType": "SP_TYPES", "LBTopology": "LB_TOPOLOGIES", "ClientAuthenticationMode": "CLIENT_AUTH_MODES",
    }
    for model, values in lookups.items():
        rows = [{"name": name} for name in set(getattr(constants, "SUPPORTED_" + values))]
        engine.execute(getattr(models, model).__table__.insert(), rows)


def stand_in_for_ovn(amphora):
    """Makes a provider that refuses what OVN's does."""
    from octavia_lib.api.drivers import exceptions

    def refuse_if(condition, what):
        if condition:
            raise exceptions.UnsupportedOptionError(user_fault_string=f"OVN does not support {what}")

    class OVN(amphora):
        def _validate_pool_algorithm(self, pool):
            refuse_if(pool.lb_algorithm != "SOURCE_IP_PORT", pool.lb_algorithm)
            refuse_if(pool.protocol and pool.protocol not in ("TCP", "UDP", "SCTP"), pool.protocol)

        def _encrypt_listener_dict(self, listener):
            refuse_if(listener.get("allowed_cidrs"), "allowed_cidrs")

        def health_monitor_create(self, monitor):
            refuse_if(monitor.type not in ("TCP", "UDP-CONNECT"), monitor.type)

    return OVN


class Worker:
    """Stands in for Octavia's worker. It ends pending changes, and reports that as a provider does."""

    def __init__(self):
        self.turn, self.wake = threading.Lock(), threading.Event()
        self.mode = "work"

    def order(self, mode=None, status=None):
        from octavia.api.drivers.driver_agent import driver_updater
        self.mode = mode or self.mode
        if status:
            print(driver_updater.DriverUpdater().update_loadbalancer_status(status), flush=True)

    def outcome(self, balancer):
        status = {}

        def visit(kind, row, doomed):
            doomed = doomed or row.provisioning_status == "PENDING_DELETE"
            if doomed or row.provisioning_status.startswith("PENDING"):
                status.setdefault(kind, []).append({
                    "id": row.id, "provisioning_status": "DELETED" if doomed else "ACTIVE", "operating_status": "ONLINE"})
            return doomed

        cascade = visit("loadbalancers", balancer, False)
        for listener in balancer.listeners:
            visit("listeners", listener, cascade)
        for pool in balancer.pools:
            doomed = visit("pools", pool, cascade)
            for member in pool.members:
                visit("members", member, doomed)
            if pool.health_monitor:
                visit("healthmonitors", pool.health_monitor, doomed)
        return status

    def run(self):
        from octavia.db import api, models
        while self.wake.wait():
            time.sleep(0.2)
            with self.turn:
                self.wake.clear()
                session = api.get_session()
                pending = session.query(models.LoadBalancer).filter(models.LoadBalancer.provisioning_status.like("PENDING%"))
                for balancer in pending.all() if self.mode != "stall" else []:
                    self.order(status=self.outcome(balancer))
                session.close()


def serve_octavia():
    from octavia.api import app
    from octavia.api.drivers import driver_factory
    worker, load = Worker(), driver_factory.get_driver

    @functools.cache
    def driver(name):
        loaded = stand_in_for_ovn(type(load("amphora")))() if name == "ovn" else load(name)
        loaded.name, loaded.client = name, types.SimpleNamespace(cast=lambda *args, **payload: None)
        return loaded

    def in_turn(environ, start):
        with worker.turn:
            if environ["REQUEST_METHOD"] != "GET":
                worker.wake.set()
            return api(environ, start)

    driver_factory.get_driver = lambda name: driver(name or "amphora")
    api = with_lab(app.setup_app(argv=sys.argv), worker.order)
    threading.Thread(target=worker.run, daemon=True).start()
    listen(9876, in_turn)


def open_nova():
    import nova.monkey_patch  # noqa: F401
    from nova import config, context, objects
    objects.register_all()
    config.parse_args(sys.argv)
    return context.get_admin_context(), objects


def migrate_nova():
    context, objects = open_nova()
    from nova.db.api import models as api
    from nova.db.main import models as main
    make_database("nova_api", api.BASE.metadata)
    for name, uuid in {"nova": CELL, "cell0": objects.CellMapping.CELL0_UUID}.items():
        make_database(name, main.BASE.metadata)
        objects.CellMapping(context, uuid=uuid, name=name, transport_url="fake://", database_connection=f"sqlite:///{name}.db").create()
    objects.Flavor(context, flavorid="1", name="m1.small", vcpus=1, memory_mb=2048, root_gb=20).create()


def serve_nova():
    context, objects = open_nova()
    from nova import wsgi
    from nova.api import wsgi as paste
    from nova.network import model

    def boot(uuid, name, zone, state, project):
        """Writes the rows that a scheduler and a hypervisor would leave."""
        flavor = objects.Flavor.get_by_flavor_id(context, "1")
        common = {"project_id": project, "user_id": "lab"}
        objects.Instance(
            context, uuid=uuid, display_name=name, hostname=name, vm_state=state, power_state=1, image_ref="",
            availability_zone=zone, flavor=flavor, instance_type_id=flavor.id,
            info_cache=objects.InstanceInfoCache(network_info=model.NetworkInfo([])), **common).create()
        cell = objects.CellMapping.get_by_uuid(context, CELL)
        objects.InstanceMapping(context, instance_uuid=uuid, cell_mapping=cell, **common).create()

    server = wsgi.Server("compute", with_lab(paste.Loader().load_app("osapi_compute"), boot), host=ADDRESS, port=8774)
    server.start()
    server.wait()


globals()[f"{ACTION}_{SERVICE}"]()
