# A grouping and a sort in a database engine that carries its own jemalloc
import duckdb
print(duckdb.sql("""
    select count(*), sum(total) from (
        select hash(i) % 4000000 as k, sum(i % 1000) as total from range(20000000) as t(i) group by k order by total)
""").fetchall())
