import numpy as np
import pandas as pd
n = 3_000_000
random = np.random.default_rng(1)
frame = pd.DataFrame({"key": random.integers(0, n // 10, n), "value": random.random(n)})
frame["name"] = pd.Series([f"item {i}" for i in range(n)], dtype=object)
records = frame.head(n // 3).to_dict("records")
sums = frame.groupby("key")["value"].sum().reset_index()
joined = frame.merge(sums, on="key")
print(len(records), len(joined.sort_values("value_x")))
