"""Install conda-forge's micromamba into this virtual environment. It needs py-rattler."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(prefix):
    packages = await rattler.solve(
        ["conda-forge"], ["micromamba >=2,<3"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    venv = Path(sys.prefix)
    asyncio.run(install(venv / "micromamba"))
    link = venv / "bin/micromamba"
    link.unlink(missing_ok=True)
    link.symlink_to("../micromamba/bin/micromamba")
