//! The decisions of the generator, which are read from the fuzzer's bytes.

/// Each decision takes one byte, so that a small mutation makes a small change.
pub struct Choices<'b>(pub &'b [u8]);

impl Choices<'_> {
    pub fn are_used_up(&self) -> bool {
        self.0.is_empty()
    }

    /// Zero once the bytes are used up.
    pub fn below(&mut self, limit: usize) -> usize {
        self.0.split_off_first().map_or(0, |&byte| usize::from(byte) % limit)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// The elements of a tensor would take too many bytes, so one byte seeds them all.
    pub fn noise(&mut self) -> Noise {
        Noise(self.below(256) as u64)
    }
}

/// The SplitMix64 sequence from this state on.
pub struct Noise(pub u64);

impl Noise {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }
}
