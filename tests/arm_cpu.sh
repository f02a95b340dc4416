#!/bin/sh
# Describes the emulated cores, Neoverse N1, where torch and LLVM look for them. qemu reads a file
# under $ARM/root in place of the host's.
mkdir -p "$ARM/root/proc"
for core in $(seq 0 $(($(nproc --all) - 1))); do
    folder="$ARM/root/sys/devices/system/cpu/cpu$core/regs/identification"
    mkdir -p "$folder"
    echo 0x00000000414fd0c1 > "$folder/midr_el1"
    printf '%s\t: %s\n' processor "$core" Features "fp asimd atomics fphp asimdhp asimddp" \
        "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x4 "CPU part" 0xd0c \
        "CPU revision" 1
    echo
done > "$ARM/root/proc/cpuinfo"
