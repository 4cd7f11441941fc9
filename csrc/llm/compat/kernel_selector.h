// Stands in for the chain of conditions that upstream generates. Both Marlin launchers include it
// in the body of get_marlin_kernel, whose parameters it reads.
if (const void* built = kbuild::units::find_marlin_kernel(
        a_type.id(), b_type.id(), group_blocks,
        {threads, thread_m_blocks, thread_n_blocks, thread_k_blocks, m_block_size_8})) {
  kernel = reinterpret_cast<MarlinFuncPtr>(built);
}
