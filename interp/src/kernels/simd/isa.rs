//! Finds the instruction sets that the processor has, and runs work with the vector of one.

use std::fmt;

#[cfg(target_arch = "aarch64")]
use super::neon;
use super::portable;
use super::vector::Vector;
#[cfg(target_arch = "x86_64")]
use super::x86;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa {
    level: Level,
    byte_products: ByteProducts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ByteProducts {
    None,
    /// VNNI, or Arm's dot products.
    Dots,
    /// Those, and Arm's i8mm.
    Matrices,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

/// Work that can be done with any vector type.
pub(crate) trait Vectorized {
    type Output;
    fn run<V: Vector>(self) -> Self::Output;
}

impl Isa {
    /// All that this processor has, the fastest first.
    pub fn available() -> Vec<Isa> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, ByteProducts::Dots, x86::has_avx512_vnni()),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, ByteProducts::None, x86::has_avx512()),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, ByteProducts::Dots, x86::has_avx2_vnni()),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, ByteProducts::None, x86::has_avx2()),
            #[cfg(target_arch = "aarch64")]
            (Level::Neon, ByteProducts::Matrices, neon::has_i8mm()),
            #[cfg(target_arch = "aarch64")]
            (Level::Neon, ByteProducts::Dots, std::arch::is_aarch64_feature_detected!("dotprod")),
            #[cfg(target_arch = "aarch64")]
            (Level::Neon, ByteProducts::None, std::arch::is_aarch64_feature_detected!("neon")),
            (Level::Portable, ByteProducts::None, true),
            // A model of VNNI, with which any machine can test the products of bytes.
            (Level::Portable, ByteProducts::Dots, true),
        ];
        sets.into_iter()
            .filter(|set| set.2)
            .map(|(level, byte_products, _)| Isa { level, byte_products })
            .collect()
    }

    /// [`Vector::BYTE_OFFSET`], if it has dot products of bytes.
    pub(crate) fn byte_offset(self) -> Option<u8> {
        struct Offset;
        impl Vectorized for Offset {
            type Output = u8;
            fn run<V: Vector>(self) -> u8 {
                V::BYTE_OFFSET
            }
        }
        (self.byte_products != ByteProducts::None).then(|| self.dispatch(Offset))
    }

    /// Whether [`Vector::add_byte_matrices`] may be used.
    pub(crate) fn multiplies_byte_matrices(self) -> bool {
        self.byte_products == ByteProducts::Matrices
    }

    pub fn best() -> Isa {
        Isa::available()[0]
    }

    pub(crate) fn dispatch<W: Vectorized>(self, work: W) -> W::Output {
        match self.level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => work.run::<x86::Avx512>(),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => work.run::<x86::Avx2>(),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => work.run::<neon::Neon>(),
            Level::Portable => work.run::<portable::Portable>(),
        }
    }

    /// [`Vector::LANES`] and [`Vector::PANEL`].
    pub(crate) fn widths(self) -> (usize, usize) {
        struct Widths;
        impl Vectorized for Widths {
            type Output = (usize, usize);
            fn run<V: Vector>(self) -> (usize, usize) {
                (V::LANES, V::PANEL)
            }
        }
        self.dispatch(Widths)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let suffix = match self.byte_products {
            ByteProducts::None => "",
            ByteProducts::Dots => "+dot",
            ByteProducts::Matrices => "+i8mm",
        };
        f.pad(&format!("{:?}{suffix}", self.level).to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::simd::MOST_LANES;

    /// The values, the multiplier, two shifts that the lanes take in turn, and `double_round`.
    struct FixedPoint<'v>(&'v [i32; MOST_LANES], i32, [i32; 2], bool);

    impl Vectorized for FixedPoint<'_> {
        type Output = Vec<i32>;

        fn run<V: Vector>(self) -> Vec<i32> {
            let FixedPoint(values, multiplier, shifts, double_round) = self;
            let scale = |part: &[i32]| {
                let (x, shift) =
                    (V::from_fn(|lane| part[lane]), V::from_fn(|lane| shifts[lane % 2]));
                let scaled = x.fixed_point(V::int(multiplier), shift, double_round).lanes();
                if shifts.iter().all(|&shift| shift > 31) {
                    assert_eq!(
                        x.long_fixed_point(V::int(multiplier), shift, double_round).lanes(),
                        scaled
                    );
                }
                let factors = V::prepared_factors(V::int(multiplier), shift, double_round);
                let short_cut = x.short_cut_fixed_point(&factors, double_round).lanes();
                for (found, exact) in
                    short_cut.into_iter().zip(scaled).filter(|_| shifts[0].min(shifts[1]) > 31)
                {
                    assert!(found == exact || double_round && exact < 0 && found == exact + 1);
                }
                scaled[..V::LANES].to_vec()
            };
            values.chunks(V::LANES).flat_map(scale).collect()
        }
    }

    #[test]
    fn every_instruction_set_rounds_and_saturates_as_wide_integers_do() {
        let sizes = [0, 1, 3, 1 << 15, 65_537, 1 << 30, 0x5555_5555, i32::MAX];
        let values = std::array::from_fn(|lane| match lane {
            8 => i32::MIN,
            _ => sizes[lane % 8] * if lane < 8 { 1 } else { -1 },
        });
        let pairs = (1..64).flat_map(|shift| [[shift, shift], [shift, 64 - shift]]);
        for (shifts, double_round) in pairs.flat_map(|pair| [(pair, false), (pair, true)]) {
            for multiplier in sizes.into_iter().chain([2, 65_535, 1_518_500_250]) {
                let exact = |(&value, &shift): (&i32, &i32)| {
                    let nudge = i128::from(double_round && shift > 31) << 30;
                    let round = (1 << (shift - 1)) + if value < 0 { -nudge } else { nudge };
                    let scaled = (i128::from(value) * i128::from(multiplier) + round) >> shift;
                    scaled.clamp(i32::MIN.into(), i32::MAX.into()) as i32
                };
                let expected: Vec<_> =
                    values.iter().zip(shifts.iter().cycle()).map(exact).collect();
                for isa in Isa::available() {
                    let found = isa.dispatch(FixedPoint(&values, multiplier, shifts, double_round));
                    assert_eq!(found, expected, "{isa}: {multiplier} >> {shifts:?}");
                }
            }
        }
    }
}
