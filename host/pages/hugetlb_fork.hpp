// A forked child that writes to a hugetlb page needs a fresh one from the pool, and gets SIGBUS if there is none.
// So when the pool is short, the child is given a copy on other pages.
#pragma once

namespace hf::hugetlb_fork {

// With every lock held.
void prepare() noexcept;
void finish_in_parent() noexcept;
void finish_in_child() noexcept;

}  // namespace hf::hugetlb_fork
