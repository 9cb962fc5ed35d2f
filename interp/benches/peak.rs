//! Measures the most multiply-adds that all cores together do in a second, with nothing to load.
//!
//! It prints JSON with the lanes of 32 bits per second, for f32 and for bytes. A lane has four bytes.

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::hint::black_box;
    use std::time::Instant;

    /// Enough sums to hide the latency of one instruction, and few enough for AVX2's registers.
    const SUMS: usize = 12;
    /// Rounds are short and many, so that on a shared machine some run undisturbed.
    const TURNS: usize = 100_000;
    const ROUNDS: usize = 10_000;

    macro_rules! spin {
        ($($name:ident, $features:literal, $zero:expr, |$sum:ident, $x:ident| $step:expr;)+) => {$(
            /// # Safety
            ///
            /// The processor must have these features.
            #[target_feature(enable = $features)]
            fn $name() {
                let (mut sums, $x) = ([(); SUMS].map(|()| black_box($zero)), black_box($zero));
                for _ in 0..TURNS {
                    for $sum in &mut sums {
                        *$sum = $step;
                    }
                }
                black_box(sums);
            }
        )+};
    }

    spin! {
        wide_floats, "avx512f", _mm512_setzero_ps(), |sum, x| _mm512_fmadd_ps(x, x, *sum);
        wide_bytes, "avx512f,avx512vnni", _mm512_setzero_si512(), |sum, x| _mm512_dpbusd_epi32(*sum, x, x);
        floats, "avx2,fma", _mm256_setzero_ps(), |sum, x| _mm256_fmadd_ps(x, x, *sum);
        bytes, "avx2,avxvnni", _mm256_setzero_si256(), |sum, x| _mm256_dpbusd_avx_epi32(*sum, x, x);
    }

    /// Of the first that the processor has. Each is whether it has that, its lanes and its loop.
    fn rate(choices: [(bool, usize, unsafe fn()); 2]) -> String {
        let Some((_, lanes, spin)) = choices.into_iter().find(|choice| choice.0) else {
            return "null".into();
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let round = move |_| {
            let start = Instant::now();
            // SAFETY: the processor has the loop's features.
            unsafe { spin() };
            (TURNS * SUMS * lanes) as f64 / start.elapsed().as_secs_f64()
        };
        let best = move || (0..ROUNDS).map(round).fold(0.0, f64::max);
        let workers: Vec<_> = (0..threads).map(|_| std::thread::spawn(best)).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().expect("it only counts"))
            .sum::<f64>()
            .to_string()
    }

    pub fn measure() {
        let f32 = rate([
            (is_x86_feature_detected!("avx512f"), 16, wide_floats),
            (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"), 8, floats),
        ]);
        let int8 = rate([
            (is_x86_feature_detected!("avx512vnni"), 16, wide_bytes),
            (is_x86_feature_detected!("avxvnni"), 8, bytes),
        ]);
        println!(r#"{{"f32": {f32}, "int8": {int8}}}"#);
    }
}

fn main() {
    #[cfg(target_arch = "x86_64")]
    x86::measure();
    #[cfg(not(target_arch = "x86_64"))]
    println!(r#"{{"f32": null, "int8": null}}"#);
}
