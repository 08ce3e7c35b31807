// Preloaded, this hides VNNI and later features from every engine in a process, and with -DONLY_AVX2 AVX-512 too.
// It needs Linux and a CPU with the flag cpuid_fault. README.md has the commands.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static void answer_cpuid(int number, siginfo_t* info, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  if (info->si_code != SI_KERNEL || memcmp((void*)registers[REG_RIP], "\x0f\xa2", 2)) {
    signal(number, SIG_DFL);  // a real fault
    return;
  }
  const unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX];
  unsigned a, b, c, d;
  syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
  if (leaf == 7 && subleaf == 0) c &= ~0x5942u, d &= ~0x3c0010cu;  // VNNI, VBMI, GFNI, AMX and the like
  if (leaf == 7 && subleaf == 1) a = d = 0;                        // AVX-VNNI and BF16
#ifdef ONLY_AVX2
  if (leaf == 7 && subleaf == 0) b &= ~0xdc230000u;
#endif
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void trap_cpuid(void) {
  unsetenv("LD_PRELOAD");  // a child such as the compiler has a handler of its own
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO}, NULL);
  if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0)) perror("older_cpu"), exit(1);
}
