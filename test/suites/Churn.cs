// Usage: mono Churn.exe SECONDS. Threads take native memory, while another makes the collector stop them.
using System;
using System.Diagnostics;
using System.Runtime.InteropServices;
using System.Threading;

static class Churn {
  static readonly Stopwatch clock = Stopwatch.StartNew();
  static double seconds;
  static int damaged;

  [DllImport("libc")] static extern IntPtr malloc(IntPtr size);
  [DllImport("libc")] static extern IntPtr memset(IntPtr block, int value, IntPtr size);
  [DllImport("libc")] static extern void free(IntPtr block);

  static void Native() {
    var blocks = new IntPtr[64];
    var size = new IntPtr(100000);
    while (clock.Elapsed.TotalSeconds < seconds) {
      for (int i = 0; i < blocks.Length; ++i) memset(blocks[i] = malloc(size), i, size);
      for (int i = 0; i < blocks.Length; ++i) {
        if (Marshal.ReadByte(blocks[i], 99999) != i) Interlocked.Increment(ref damaged);
        free(blocks[i]);
      }
    }
  }

  static void Managed() {
    while (clock.Elapsed.TotalSeconds < seconds) {
      var kept = new byte[40000][];
      for (int i = 0; i < kept.Length; ++i) (kept[i] = new byte[500])[499] = (byte)i;
      GC.Collect();
      for (int i = 0; i < kept.Length; ++i) {
        if (kept[i][499] != (byte)i) Interlocked.Increment(ref damaged);
      }
    }
  }

  static int Main(string[] words) {
    seconds = int.Parse(words[0]);
    var threads = new[] { new Thread(Native), new Thread(Native), new Thread(Native), new Thread(Managed) };
    foreach (Thread thread in threads) thread.Start();
    foreach (Thread thread in threads) thread.Join();
    Console.Error.WriteLine(GC.CollectionCount(0) + " collections");
    Console.WriteLine(damaged + " blocks are damaged");
    return damaged == 0 ? 0 : 1;
  }
}
