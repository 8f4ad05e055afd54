"""CHGNet's embedding, for the benchmarks that run this file in CHGNet's environment.

Each line of input is a list of crystals in JSON, and each line of output their embeddings.
"""

import json
import sys
import time
from contextlib import redirect_stdout

import torch
from chgnet.model import CHGNet
from pymatgen.core import Structure

torch.set_num_threads(1)
with redirect_stdout(sys.stderr):
    network = CHGNet.load(use_device="cpu", verbose=False)
network.graph_converter.set_isolated_atom_response("ignore")

for line in sys.stdin:
    structures = [Structure(*crystal) for crystal in json.loads(line)]
    start = time.process_time()
    with torch.no_grad():
        results = [
            network.predict_structure(structure, task="e", return_crystal_feas=True)
            for structure in structures
        ]
    seconds = time.process_time() - start
    embeddings = [result["crystal_fea"].tolist() for result in results]
    print(json.dumps({"seconds": seconds, "embeddings": embeddings}), flush=True)
