"""Builds the Dockerfile with buildah, inside the guest, which can reach no registry or index."""

import shlex
import sys
import tomllib

from deploy.chart import ROOT
from extender.lab import binaries
from tests.deploy.dockerfile import copy_sources
from tests.guest import debian
from tests.guest.machine import Service

BUILD_PATIENCE = 3600.0
"""Seconds. pip and buildah unpack and pack every file on an emulated processor."""

# Compiling the dependencies would take most of the time. pip reads "false" here as "skip it".
_SCRIPT = """
set -ex
export PATH=/sbin:/bin:{programs} TMPDIR=/tmp BUILDAH_ISOLATION=chroot STORAGE_DRIVER=overlay
export CONTAINERS_HELPER_BINARY_DIR={helpers}
mkdir -p /etc/containers
echo '{{"default": [{{"type": "insecureAcceptAnything"}}]}}' >/etc/containers/policy.json
base=$(buildah from scratch)
buildah add --quiet $base {base} /
buildah config --env PATH=/usr/local/bin:/usr/bin:/bin \
    --env PIP_NO_COMPILE=false --env PIP_NO_INDEX=1 --env PIP_FIND_LINKS=/wheels $base
buildah commit --quiet --rm $base base
buildah build --network=host --build-arg BASE=localhost/base --volume {wheels}:/wheels:ro \
    --tag {name} {context}
buildah push --quiet {name} docker-archive:/tmp/built.tar:{name}
ctr --namespace k8s.io images import /tmp/built.tar
echo imported
"""


def build(guest, base, name):
    """Leaves the image in containerd under that name. `base` is a tree that the guest sees."""
    context, wheels = guest.folder / "context", guest.folder / "wheels"
    context.mkdir()
    copy_sources(context)
    for file in ("Dockerfile", ".dockerignore"):
        (context / file).write_bytes((ROOT / file).read_bytes())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needs = project["build-system"]["requires"] + project["project"]["dependencies"]
    download = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--dest", wheels]
    debian.run(*download, "--constraint", ROOT / "constraints.txt", *needs)

    paths = {"base": base, "wheels": wheels, "context": context}
    paths["programs"] = binaries.fetch("buildah") / "bin"
    paths["helpers"] = binaries.fetch("netavark") / "lib/podman"  # Needed even with no network.
    script = guest.folder / "build.sh"
    script.write_text(
        _SCRIPT.format(name=name, **{key: shlex.quote(str(path)) for key, path in paths.items()})
    )
    builder = Service(guest, "buildah", ["sh", script])
    builder.start()
    builder.wait_for(lambda: "\nimported\n" in builder.log(), "the image", BUILD_PATIENCE)
