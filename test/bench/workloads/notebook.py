"""Usage: notebook.py KERNEL MAGIC. Runs a pandas notebook's cells, each under the magic, and prints their time."""
import sys
import tempfile
import time

from jupyter_client.manager import start_new_kernel

CELLS = ["frame = pd.DataFrame({'key': random.integers(0, n // 10, n), 'value': random.random(n)})",
         "frame['name'] = pd.Series([f'item {i}' for i in range(n)], dtype=object)",
         "frame.head(n // 4).to_csv('part.csv'); part = pd.read_csv('part.csv')",
         "records = frame.head(n // 3).to_dict('records')",
         "sums = frame.groupby('key')['value'].sum().reset_index()",
         "joined = frame.merge(sums, on='key').sort_values('value_x')",
         "spreads = frame.head(5000).groupby('key')['value'].apply(lambda group: group.max() - group.min())",
         "upper = frame['name'].str.upper()"]

with tempfile.TemporaryDirectory() as folder:
    kernel, client = start_new_kernel(kernel_name=sys.argv[1], cwd=folder)

    def run(cell):
        assert client.execute_interactive(cell, output_hook=lambda _: None)["content"]["status"] == "ok", cell

    run("%load_ext memray\nimport numpy as np, pandas as pd\nn, random = 2_000_000, np.random.default_rng(1)")
    start = time.perf_counter()
    for cell in CELLS:
        run(f"{sys.argv[2]}\n{cell}")
    print(f"metric={time.perf_counter() - start}")
    client.stop_channels()
    kernel.shutdown_kernel()
