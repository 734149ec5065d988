"""Where a command's tasks run: this machine's cores, devices, and a cluster that is joined once it is first needed."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any

from farm.build.blobs import Blobs
from farm.build.executors.activity import Activity
from farm.build.executors.contract import Executor, Load
from farm.build.executors.devices import DeviceExecutor
from farm.build.executors.local import LocalExecutor
from farm.project import ManifestTarget

if TYPE_CHECKING:
    import asyncio

    from farm.build.executors.cluster.dispatch import ClusterExecutor

_SAMPLE_S = 0.25


class Executors:
    """Asyncio and the cluster's modules load only when there is a task, which keeps a cached build quick."""

    def __init__(self, address: str | None) -> None:
        self.activity = Activity()
        self.blobs = Blobs()
        self.local = LocalExecutor(self.blobs)
        self.devices = DeviceExecutor()
        self._address = address
        self._has_offers = False
        self._cluster: ClusterExecutor | None = None
        self._runner: asyncio.Runner | None = None

    def pool(self) -> Executor:
        """The cluster, if there is one. Raises UsageError if it does not admit us, and leaves the rest for later."""
        if self._address is not None and self._cluster is None:
            from farm.build.executors.cluster.connection import Connection
            from farm.build.executors.cluster.dispatch import ClusterExecutor

            self.activity.charge("generators")
            self._cluster = ClusterExecutor(Connection(self._address), self.blobs)
            self.activity.charge("joining")
        return self._cluster or self.local

    def running(self, target: ManifestTarget) -> Executor:
        """Where that target's code is run."""
        return self.devices if self.devices.best_for(target) else self.pool()

    def gather_devices(self, targets: Iterable[ManifestTarget], show: Callable[[Load, Activity], None]) -> None:
        """Adds those that the cluster's nodes offer, once."""

        async def gather(cluster: ClusterExecutor) -> None:
            for node, devices, faults in await cluster.offers({target.specs for target in targets}):
                self.devices.add(devices, faults, cluster, node)

        if self.pool() is self._cluster and self._cluster and not self._has_offers:
            self._has_offers = True
            self.complete([gather(self._cluster)], show)

    def _with_devices(self, load: Load) -> Load:
        devices = self.devices.load()
        load = load._replace(nodes=load.nodes + devices.nodes)
        return load._replace(running=devices.running, limit="devices") if devices.running > load.running else load

    def complete(
        self,
        work: Iterable[Coroutine[Any, Any, None]],
        show: Callable[[Load, Activity], None],
        load: Callable[[], Load] | None = None,
    ) -> None:
        """Runs all the work at once. The `load` that is shown and recorded is the pool's by default."""
        import asyncio

        async def watch() -> None:
            self.activity.charge("generators")
            while True:
                await asyncio.sleep(_SAMPLE_S)
                show(self.activity.sample(self._with_devices((load or pool.load)())), self.activity)

        async def run() -> None:
            helpers = [asyncio.create_task(each) for each in (watch(), *([cluster.serve()] if cluster else []))]
            main: asyncio.Future[Any] = asyncio.gather(*work)
            try:
                done, _ = await asyncio.wait([main, *helpers], return_when=asyncio.FIRST_COMPLETED)
                for each in done:
                    each.result()  # a helper ends only by failing
                self.activity.sample(self._with_devices((load or pool.load)()))
            finally:
                while rest := asyncio.all_tasks() - {asyncio.current_task()}:
                    for task in rest:
                        task.cancel()
                    await asyncio.gather(main, *rest, return_exceptions=True)

        pool, cluster = self.pool(), self._cluster
        self._runner = self._runner or asyncio.Runner()
        self._runner.run(run())

    def start_afresh(self) -> None:
        """For the next build of a watch."""
        self.activity = Activity()
        self.blobs.clear()
        self.devices.close()
        self.devices, self._has_offers = DeviceExecutor(), False
        if self._cluster and self._cluster.failure:
            self._cluster.close()
            self._cluster = None
        elif self._cluster:
            self._cluster.release_devices()

    @property
    def warnings(self) -> list[str]:
        return self.devices.warnings + (self._cluster.warnings if self._cluster else [])

    def close(self) -> None:
        try:
            self.local.close()
            self.devices.close()
            self.blobs.clear()
            if self._runner:
                self._runner.close()
        finally:
            if self._cluster:
                self._cluster.close()
