"""Minimal files of pw.x and VASP, for NaCl in a 4 × 4 × 5 Å cell."""

from ase.units import Bohr, Rydberg

PW_INPUT = """&system
 ibrav = 0, nat = 2, ntyp = 2
/
ATOMIC_SPECIES
Na 23 x.upf
Cl1 35 x.upf
CELL_PARAMETERS angstrom
4 0 0
0 4 0
0 0 5
ATOMIC_POSITIONS crystal
Na 0 0 0
Cl1 1/2 0.5 0.4
"""
PW_OUTPUT = f"""     Program PWSCF v.7.2 starts
     number of atoms/cell      =            2
     celldm(1)=  {4 / Bohr:.6f}  celldm(2)=   0.000000
     crystal axes: (cart. coord. in units of alat)
               a(1) = (   1.000000   0.000000   0.000000 )
               a(2) = (   0.000000   1.000000   0.000000 )
               a(3) = (   0.000000   0.000000   1.250000 )
     site n.     atom                  positions (alat units)
         1           Na  tau(   1) = (   0.0000000   0.0000000   0.0000000  )
         2           Cl  tau(   2) = (   0.5000000   0.5000000   0.5000000  )
!    total energy              =     {-7 / Rydberg:.8f} Ry
"""
OUTCAR = (
    2 * " POTCAR:    PAW_PBE Na_pv 19Sep2006\n POTCAR:    PAW_PBE Cl 06Sep2000\n"
    + """   ions per type =               1   1
------ Iteration    1(   1)  ------
      direct lattice vectors                 reciprocal lattice vectors
     4.0 0.0 0.0 0.25 0.00 0.0
     0.0 4.0 0.0 0.00 0.25 0.0
     0.0 0.0 5.0 0.00 0.00 0.2
 POSITION                                       TOTAL-FORCE (eV/Angst)
 ---------
     0.0 0.0 0.0 0.0 0.0 0.0
     2.0 2.0 2.0 0.0 0.0 0.0
  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)
  ---------
  free  energy   TOTEN  =  -7.1 eV

  energy  without entropy=  -6.9  energy(sigma->0) =  -7.0
"""
)
XML_CELL = """<crystal><varray name="basis"><v>4 0 0</v><v>0 4 0</v><v>0 0 5</v></varray></crystal>
<varray name="positions"><v>0 0 0</v><v>0.5 0.5 0.4</v></varray>"""
XML_ENERGY = '<energy><i name="e_fr_energy">-7.1</i><i name="e_0_energy">-7</i></energy>'
VASPRUN = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<modeling><kpoints/>
<atominfo><array name="atoms"><set><rc><c>Na</c></rc><rc><c>Cl</c></rc></set></array></atominfo>
<structure name="initialpos">{XML_CELL}</structure>
<calculation><scstep>{XML_ENERGY}</scstep><structure>{XML_CELL}</structure>{XML_ENERGY}</calculation>
</modeling>
"""
