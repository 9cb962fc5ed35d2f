//! The bytes of the few x86-64 instructions that a routine has. Intel's manual, volume 2, defines them.
#![deny(unsafe_code)]

/// An instruction on 512 bits, with an EVEX prefix.
#[derive(Clone, Copy)]
pub struct Opcode {
    /// From 0 to 2, for none, 66 and F3.
    prefix: u8,
    /// From 1 to 3, for 0F, 0F38 and 0F3A.
    map: u8,
    byte: u8,
    /// The W bit, which mostly means lanes of 64 bits.
    is_wide: bool,
    immediate: Option<u8>,
    pub gives_mask: bool,
}

impl Opcode {
    /// As the manual writes it: the prefix, and then the escape bytes with the opcode.
    const fn new(prefix: u8, bytes: u32) -> Opcode {
        let prefix = match prefix {
            0x66 => 1,
            0xf3 => 2,
            _ => 0,
        };
        let map = match bytes >> 8 {
            0x0f38 => 2,
            0x0f3a => 3,
            _ => 1,
        };
        Opcode {
            prefix,
            map,
            byte: bytes as u8,
            is_wide: false,
            immediate: None,
            gives_mask: false,
        }
    }

    const fn wide(self) -> Opcode {
        Opcode { is_wide: true, ..self }
    }

    const fn with(self, immediate: u8) -> Opcode {
        Opcode { immediate: Some(immediate), ..self }
    }

    const fn to_mask(self) -> Opcode {
        Opcode { gives_mask: true, ..self }
    }
}

pub mod opcodes {
    use super::Opcode;

    macro_rules! opcodes {
        ($($name:ident = $prefix:literal $bytes:literal $(.$more:ident($($argument:literal)?))*;)+) => {$(
            pub const $name: Opcode = Opcode::new($prefix, $bytes)$(.$more($($argument)?))*;
        )+};
    }

    opcodes! {
        VMOVUPS = 0 0x0f10;
        STORE_VMOVUPS = 0 0x0f11;
        VPMOVSXBD = 0x66 0x0f3821;
        VPMOVSXWD = 0x66 0x0f3823;
        VPMOVDB = 0xf3 0x0f3831;
        VPMOVDW = 0xf3 0x0f3833;
        VPBROADCASTB = 0x66 0x0f3878;
        VPBROADCASTW = 0x66 0x0f3879;
        VPBROADCASTD = 0x66 0x0f3858;
        VPBROADCASTQ = 0x66 0x0f3859 .wide();

        VADDPS = 0 0x0f58;
        VSUBPS = 0 0x0f5c;
        VMULPS = 0 0x0f59;
        VDIVPS = 0 0x0f5e;
        VMINPS = 0 0x0f5d;
        VMAXPS = 0 0x0f5f;
        VSQRTPS = 0 0x0f51;
        VSCALEFPS = 0x66 0x0f382c;
        VFMADD213PS = 0x66 0x0f38a8;
        VFMADD231PS = 0x66 0x0f38b8;
        VCVTDQ2PS = 0 0x0f5b;
        VCVTPS2DQ = 0x66 0x0f5b;
        // vrndscaleps
        ROUND_DOWN = 0x66 0x0f3a08 .with(9);
        ROUND_UP = 0x66 0x0f3a08 .with(10);
        // vcmpps
        EQUAL = 0 0x0fc2 .with(0).to_mask();
        LESS = 0 0x0fc2 .with(0x11).to_mask();
        LESS_EQUAL = 0 0x0fc2 .with(0x12).to_mask();
        VBLENDMPS = 0x66 0x0f3865;

        VPADDD = 0x66 0x0ffe;
        VPSUBD = 0x66 0x0ffa;
        VPMULLD = 0x66 0x0f3840;
        VPMINSD = 0x66 0x0f3839;
        VPMAXSD = 0x66 0x0f383d;
        VPANDD = 0x66 0x0fdb;
        VPANDND = 0x66 0x0fdf;
        VPORD = 0x66 0x0feb;
        VPXORD = 0x66 0x0fef;
        VPSLLVD = 0x66 0x0f3847;
        VPSRAVD = 0x66 0x0f3846;
        VPERMI2D = 0x66 0x0f3876;
        VPTESTMD = 0x66 0x0f3827 .to_mask();
        // vpcmpd
        INT_EQUAL = 0x66 0x0f3a1f .with(0).to_mask();
        INT_LESS = 0x66 0x0f3a1f .with(1).to_mask();
        // vpshufd
        SWAP_PAIRS = 0x66 0x0f70 .with(0b10_11_00_01);
        // vpternlogd: the second operand's bits where the third has ones, and else the first's
        SELECT_BITS = 0x66 0x0f3a25 .with(0xd8);

        VPMULDQ = 0x66 0x0f3828 .wide();
        VPADDQ = 0x66 0x0fd4 .wide();
        VPMINSQ = 0x66 0x0f3839 .wide();
        VPMAXSQ = 0x66 0x0f383d .wide();
        VPSRAVQ = 0x66 0x0f3846 .wide();
    }
}

/// The general registers that address memory.
#[derive(Clone, Copy)]
pub enum Base {
    Rax = 0,
    Rcx = 1,
}

/// The operand that the r/m field names.
#[derive(Clone, Copy)]
pub enum RegisterOrMemory {
    Register(u8),
    /// A base and so many bytes.
    At(Base, usize),
    /// `rax + size·(r9 + skipped)`, for elements of 1, 2 or 4 bytes.
    Element {
        size: usize,
        skipped: usize,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Masking {
    /// 0 for none.
    pub register: u8,
    /// Whether the other lanes become zero.
    pub zeroes: bool,
}

#[derive(Default)]
pub struct Encoder {
    pub bytes: Vec<u8>,
}

impl Encoder {
    /// `register` is the result, or what is stored. `first` is 0 if there is no such operand.
    pub fn vector(
        &mut self,
        opcode: Opcode,
        register: u8,
        first: u8,
        second: RegisterOrMemory,
        masking: Masking,
    ) {
        let bit = |register: u8, position: u8| register >> position & 1;
        // The high bits of the second operand's register, or those of its index and its base.
        let high = match second {
            RegisterOrMemory::Register(second) => second >> 3,
            RegisterOrMemory::At(..) => 0,
            RegisterOrMemory::Element { .. } => 0b10,
        };
        // All that extends a register's number is stored inverted.
        let extensions = bit(register, 3) << 3 | high << 1 | bit(register, 4);
        self.bytes.extend([
            0x62,
            !extensions << 4 | opcode.map,
            u8::from(opcode.is_wide) << 7 | (!first & 15) << 3 | 0b100 | opcode.prefix,
            u8::from(masking.zeroes) << 7 | 0b10 << 5 | bit(!first, 4) << 3 | masking.register,
            opcode.byte,
        ]);
        let register = (register & 7) << 3;
        match second {
            RegisterOrMemory::Register(second) => {
                self.bytes.push(0b11 << 6 | register | second & 7)
            }
            RegisterOrMemory::At(base, bytes) => {
                self.with_number(&[0b10 << 6 | register | base as u8], bytes)
            }
            RegisterOrMemory::Element { size, skipped } => {
                let scaled_r9 = (size.ilog2() as u8) << 6 | 1 << 3 | Base::Rax as u8;
                self.with_number(&[0b10 << 6 | register | 0b100, scaled_r9], size * skipped);
            }
        }
        self.bytes.extend(opcode.immediate);
    }

    /// An instruction that ends in a displacement or an immediate of 32 bits.
    pub fn with_number(&mut self, start: &[u8], number: usize) {
        self.bytes.extend(start);
        self.bytes.extend(i32::try_from(number).expect("a routine is short").to_le_bytes());
    }

    /// An instruction that ends in an immediate of 8 bits.
    pub fn with_byte(&mut self, start: &[u8], number: usize) {
        self.bytes.extend(start);
        self.bytes.push(number.try_into().expect("it counts the bits of a register"));
    }

    /// Gives the position after the jump, with which [`Encoder::aim`] sets where it goes.
    pub fn jump(&mut self, condition: Condition) -> usize {
        self.with_number(&[0x0f, condition as u8], 0);
        self.bytes.len()
    }

    pub fn aim(&mut self, jump: usize, target: usize) {
        let distance = (target as isize - jump as isize) as i32;
        self.bytes[jump - 4..jump].copy_from_slice(&distance.to_le_bytes());
    }
}

#[derive(Clone, Copy)]
pub enum Condition {
    NoCarry = 0x83,
    Equal = 0x84,
    NotEqual = 0x85,
}
