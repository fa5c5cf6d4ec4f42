# Column arithmetic, filters and joins on a data frame of 12 million rows.
import numpy as np
import pandas as pd

rows = np.arange(12_000_000)
frame = pd.DataFrame({"key": rows % 1000, "price": rows * 0.5, "count": rows % 7})
total = 0.0
for step in range(4):
    priced = frame.assign(sum=frame.price * frame["count"] + step)
    kept = pd.concat([priced[priced["count"] > 1], priced.head(1_000_000)])
    total += kept.groupby("key")["sum"].sum().iloc[0]
print(total)
