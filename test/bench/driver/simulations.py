"""Molecular dynamics, whose arrays are made once and then used for a long time."""
import subprocess
from pathlib import Path

import targets
from allocators import HUGETLB
from measure import WORKLOADS, Words, compare, preloaded
from page import figure, table

CONTENDERS: dict[str, Words] = {
    "glibc": [], "glibc huge": [HUGETLB], "huge_first": preloaded(POLICY="huge_first"), "auto": preloaded()}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]


def prepare_water(folder: Path) -> Words:
    """A cube of 7 nm, with particle-mesh electrostatics."""
    (folder / "water.top").write_text('#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n'
                                      "[ system ]\nwater\n[ molecules ]\n")
    (folder / "water.mdp").write_text("nsteps = 100\ndt = 0.0005\ncoulombtype = PME\n")
    for step in ("solvate -cs -box 7 -o water.gro -p water.top",
                 "grompp -f water.mdp -c water.gro -p water.top -o water.tpr -maxwarn 2"):
        subprocess.run(["gmx", *step.split()], cwd=folder, check=True, capture_output=True)
    return ["gmx", "-nobackup", "mdrun", "-deffnm", str(folder / "water"), "-ntmpi", "1", "-ntomp", "2", "-noconfout"]


def measure_all(folder: Path, rounds: int) -> dict[str, str]:
    lammps = ["lmp", "-in", str(WORKLOADS / "melt.lmp"), "-log", "none", "-screen", "none"]
    rows = []
    for name, command in {"LAMMPS": lammps, "LAMMPS, 2 ranks": [*MPIRUN, "-n", "2", *lammps],
                          "GROMACS, 2 threads": prepare_water(folder)}.items():
        runs = compare(CONTENDERS, command, rounds, warm_mib=512)
        plain = runs["glibc"]
        rows.append([name, f"{figure(plain.time)} s, {plain.peak_mib:.0f} MiB", f"{plain.faults:,.0f}",
                     *(f"{each.time / plain.time:.2f}, {each.peak_mib / plain.peak_mib:.2f}"
                       for each in list(runs.values())[1:]),
                     targets.row(name, targets.ratios(runs, "glibc"), 1)[3]])
    return {"simulations": table(["", "glibc", "its faults", "glibc huge", "`huge_first`", "`auto`",
                                  "95% interval of `auto`'s time"], rows)}
