//! What a program's x86-64 code needs: of the processor, and of the stack.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use iced_x86::{
    CpuidFeature as Feature, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register,
};

use crate::elf::Elf;

const LARGEST_CODE: u64 = 32 << 20;

/// The extensions that compilers use under `-march`, by their names in /proc/cpuinfo.
#[rustfmt::skip]
const EXTENSIONS: [(Feature, &str); 27] = [
    (Feature::AVX, "avx"), (Feature::AVX2, "avx2"), (Feature::FMA, "fma"), (Feature::F16C, "f16c"),
    (Feature::BMI2, "bmi2"), (Feature::ADX, "adx"), (Feature::MOVBE, "movbe"), (Feature::GFNI, "gfni"),
    (Feature::AVX_VNNI, "avx_vnni"), (Feature::AVX512F, "avx512f"), (Feature::AVX512VL, "avx512vl"),
    (Feature::AVX512BW, "avx512bw"), (Feature::AVX512DQ, "avx512dq"), (Feature::AVX512CD, "avx512cd"),
    (Feature::AVX512ER, "avx512er"), (Feature::AVX512_IFMA, "avx512ifma"), (Feature::AVX512_VBMI, "avx512vbmi"),
    (Feature::AVX512_VBMI2, "avx512_vbmi2"), (Feature::AVX512_VNNI, "avx512_vnni"), (Feature::AVX512_BF16, "avx512_bf16"),
    (Feature::AVX512_FP16, "avx512_fp16"), (Feature::AVX512_VPOPCNTDQ, "avx512_vpopcntdq"), (Feature::AMX_TILE, "amx_tile"),
    (Feature::SSE4A, "sse4a"), (Feature::FMA4, "fma4"), (Feature::XOP, "xop"), (Feature::TBM, "tbm"),
];

/// `None` also for a program that asks the processor what it has, since that may choose its code
/// as it runs.
pub fn lacking_extension(elf: &mut Elf) -> Option<&'static str> {
    let mut lines = BufReader::new(File::open("/proc/cpuinfo").ok()?)
        .lines()
        .map_while(Result::ok);
    // Other architectures have no such line.
    let flags = lines.find(|line| line.starts_with("flags"))?;
    let lacking: Vec<_> = EXTENSIONS
        .iter()
        .filter(|(_, name)| !flags.split(' ').any(|flag| flag == *name))
        .collect();

    let code = code_of(elf)?;
    let mut found = None;
    for instruction in Decoder::new(64, &code, DecoderOptions::NONE) {
        if instruction.mnemonic() == Mnemonic::Cpuid {
            return None;
        }
        let needed = instruction.cpuid_features();
        found = found.or_else(|| lacking.iter().find(|(feature, _)| needed.contains(feature)));
    }
    found.map(|(_, name)| *name)
}

/// The most bytes of stack that one function takes, where its compiler knew how many.
pub fn largest_frame(elf: &mut Elf) -> Option<u64> {
    let code = code_of(elf).filter(|_| cfg!(target_arch = "x86_64"))?;
    let instructions = Decoder::new(64, &code, DecoderOptions::NONE).into_iter();
    instructions.filter_map(|it| stack_taken_by(&it)).max()
}

fn stack_taken_by(instruction: &Instruction) -> Option<u64> {
    let operands = (instruction.op0_register(), instruction.op1_kind());
    let bytes = match (instruction.mnemonic(), operands) {
        (Mnemonic::Sub, (Register::RSP, OpKind::Immediate32to64)) => instruction.immediate32to64(),
        // Under -fstack-clash-protection, the end of a loop that takes a page at a time.
        (Mnemonic::Lea, (Register::R11, _)) if instruction.memory_base() == Register::RSP => {
            (instruction.memory_displacement64() as i64).saturating_neg()
        }
        _ => return None,
    };
    bytes.try_into().ok()
}

fn code_of(elf: &mut Elf) -> Option<Vec<u8>> {
    let (offset, size) = elf
        .section(".text")
        .ok()?
        .filter(|(_, size)| *size <= LARGEST_CODE)?;
    elf.bytes_at(offset, size as usize).ok()
}
