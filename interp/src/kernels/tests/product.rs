use tosalize_dialects::DType::{I8, I16};
use tosalize_dialects::Result;

use super::operands::{SIZES, assert_refused, dense, floats, loading, slide, storing, strided};
use crate::kernels::fused::Nest;
use crate::kernels::memory::Place;
use crate::kernels::product::{
    Attention, BlockProduct, InPlaceProduct, Levels, Pack, PackedMatrices, Product, Winograd,
};
use crate::kernels::simd::{Isa, MOST_LANES};
use crate::kernels::slide::Slide;
use crate::kernels::{Kernel, KernelKind};

const OTHER_PANELS: &str = "made for its instruction set";
const WEIGHTS: usize = 8;

fn packed_for(isa: Isa, [matrices, depth, columns]: [usize; 3]) -> PackedMatrices {
    PackedMatrices::new(isa, floats(WEIGHTS, &[matrices, depth, MOST_LANES]), columns).unwrap()
}

fn packed(shape: [usize; 3]) -> PackedMatrices {
    packed_for(Isa::best(), shape)
}

/// From two images of 4×4×2 to two of 2×2×5, if the slide has three taps.
fn convolution(input: Place, across: Slide, weights: PackedMatrices) -> Result<Product> {
    Product::new(input, [slide(1, 1), slide(3, 4), across], weights, storing(floats(1, &[8, 5])))
}

fn images() -> Place {
    floats(0, &[2, 1, 4, 4, 2])
}

fn plain_convolution(isa: Isa) -> Product {
    convolution(images(), slide(3, 4), packed_for(isa, [1, 18, 5])).unwrap()
}

fn matmul(isa: Isa, input: Place, output: Place) -> Product {
    let ([batch, _, _, rows, depth], columns) = (input.sizes().unwrap(), output.shape()[1]);
    let slides = [slide(1, 1), slide(1, 1), slide(1, rows)];
    Product::new(input, slides, packed_for(isa, [batch, depth, columns]), storing(output)).unwrap()
}

#[test]
fn packed_matrices_need_dense_room_for_whole_vectors() {
    for isa in Isa::available() {
        let (lanes, _) = isa.widths();
        let room = |columns| floats(0, &[1, 2, columns]);
        assert!(PackedMatrices::new(isa, room(2 * lanes), lanes + 1).is_ok());
        assert_refused(PackedMatrices::new(isa, room(2 * lanes - 1), lanes + 1), SIZES);
        assert_refused(PackedMatrices::new(isa, room(lanes), 0), SIZES);
        assert_refused(PackedMatrices::new(isa, room(lanes), usize::MAX), SIZES);
        for place in [dense(0, I8, &[1, 2, 16]), strided(0, 0, &[1, 2, 16], &[0, 0, 1])] {
            assert_refused(PackedMatrices::new(isa, place, 1), "dense lanes");
        }
    }
}

#[test]
fn packing_needs_the_shape_of_its_panels() {
    let pack = |from| Pack::new(from, packed([2, 3, 5]));
    assert!(pack(floats(0, &[2, 3, 5])).is_ok());
    for shape in [[3, 3, 5], [2, 4, 5], [2, 3, 4]] {
        assert_refused(pack(floats(0, &shape)), SIZES);
    }
    assert_refused(pack(dense(0, I8, &[2, 3, 5])), SIZES);
    assert_refused(pack(dense(0, I8, &[2, 12, 5])), "bytes with dense columns");
    assert_refused(pack(dense(0, I16, &[2, 3, 5])), "one element type");
}

#[test]
fn a_product_needs_dense_rows_and_weights_of_its_size() {
    let product = |input, weights| convolution(input, slide(3, 4), packed(weights));
    assert!(product(images(), [1, 18, 5]).is_ok());
    assert!(product(images(), [2, 18, 5]).is_ok());
    for weights in [[3, 18, 5], [1, 17, 5], [1, 18, 6]] {
        assert_refused(product(images(), weights), SIZES);
    }
    let planes = strided(0, 0, images().shape(), &[32, 0, 4, 1, 16]);
    assert_refused(product(planes, [1, 18, 5]), "dense rows");
    assert_refused(product(dense(0, I8, images().shape()), [1, 18, 5]), "type of its weights");
    assert_refused(product(floats(0, &[1, 1, 4, 4, 2]), [1, 18, 5]), SIZES);
    assert_refused(product(floats(0, &[2, 1, 4, 3, 2]), [1, 18, 5]), "made for its input");
}

#[test]
fn winograd_needs_a_plain_window_and_weights_for_every_position() {
    let winograd = |weights| Winograd::new(plain_convolution(Isa::best()), packed(weights));
    assert!(winograd([16, 2, 5]).is_ok());
    for weights in [[15, 2, 5], [16, 1, 5], [16, 2, 4]] {
        assert_refused(winograd(weights), SIZES);
    }
    let plain = slide(3, 4);
    let others = [
        (Slide { stride: 2, ..plain }, [1, 18, 5]),
        (Slide { dilation: 2, ..plain }, [1, 18, 5]),
        (Slide { taps: 2, ..plain }, [1, 12, 5]),
        (plain, [2, 18, 5]),
    ];
    for (across, weights) in others {
        let direct = convolution(images(), across, packed(weights)).unwrap();
        assert_refused(Winograd::new(direct, packed([16, 2, 5])), "a plain 3×3");
    }
}

/// Six queries in two heads against four keys, with the scores in buffer 1.
struct AttentionPlaces {
    queries: Place,
    scores: Place,
    softmax_input: Place,
    shares: Place,
    mix_input: Place,
    output: Place,
}

impl AttentionPlaces {
    fn new() -> AttentionPlaces {
        AttentionPlaces {
            queries: floats(0, &[2, 1, 1, 3, 7]),
            scores: floats(1, &[6, 4]),
            softmax_input: floats(1, &[6, 4]),
            shares: floats(1, &[6, 4]),
            mix_input: floats(1, &[2, 1, 1, 3, 4]),
            output: floats(2, &[6, 7]),
        }
    }

    fn attention(self, [first, second]: [Isa; 2]) -> Result<Attention> {
        let softmax = Nest::new(loading(self.softmax_input), self.shares, true).unwrap();
        let scores = matmul(first, self.queries, self.scores);
        Attention::new(scores, softmax, matmul(second, self.mix_input, self.output))
    }
}

#[test]
fn attention_needs_all_three_kernels_to_see_the_same_band() {
    let with = |change: fn(&mut AttentionPlaces)| {
        let mut places = AttentionPlaces::new();
        change(&mut places);
        places.attention([Isa::best(); 2])
    };
    assert!(with(|_| ()).is_ok());
    assert_refused(with(|it| it.scores = floats(1, &[6, 5])), SIZES);
    assert_refused(with(|it| it.mix_input = floats(1, &[2, 1, 1, 3, 5])), SIZES);
    assert_refused(with(|it| it.mix_input = floats(1, &[3, 1, 1, 2, 4])), SIZES);

    const ROWS: &str = "dense rows of one buffer";
    assert_refused(with(|it| it.scores = floats(3, &[6, 4])), ROWS);
    assert_refused(with(|it| it.scores = strided(1, 1, &[6, 4], &[4, 1])), ROWS);
    assert_refused(with(|it| it.softmax_input = strided(1, 0, &[6, 4], &[1, 6])), ROWS);
    assert_refused(with(|it| it.shares = strided(1, 0, &[6, 4], &[5, 1])), ROWS);
    assert_refused(with(|it| it.shares = dense(1, I8, &[6, 4])), ROWS);
    assert_refused(
        with(|it| it.mix_input = strided(1, 0, &[2, 1, 1, 3, 4], &[0, 0, 0, 4, 1])),
        ROWS,
    );

    assert_refused(with(|it| it.queries = floats(1, &[2, 1, 1, 3, 7])), "only the scores");
    assert_refused(with(|it| it.output = floats(1, &[6, 7])), "only the scores");
}

#[test]
fn panels_run_only_on_the_instruction_set_that_they_were_made_for() {
    let all = Isa::available();
    for (made_for, isa) in all.iter().flat_map(|&first| all.iter().map(move |&isa| (first, isa))) {
        let winograd =
            |second| Winograd::new(plain_convolution(made_for), packed_for(second, [16, 2, 5]));
        let attention = |second| AttentionPlaces::new().attention([made_for, second]);
        let pack = Pack::new(floats(0, &[2, 3, 5]), packed_for(made_for, [2, 3, 5]));
        let kinds = [
            KernelKind::Attention(attention(made_for).unwrap().into()),
            KernelKind::Pack(pack.unwrap()),
            KernelKind::Product(plain_convolution(made_for).into()),
            KernelKind::Winograd(winograd(made_for).unwrap().into()),
        ];
        let results = kinds.into_iter().map(|kind| Kernel::new(isa, kind).map(drop));
        for result in results.chain([winograd(isa).map(drop), attention(isa).map(drop)]) {
            match isa == made_for {
                true => assert!(result.is_ok()),
                false => assert_refused(result, OTHER_PANELS),
            }
        }
    }
}

#[test]
fn packed_weights_need_a_lane_for_all_their_codes_and_a_scale_for_each_block() {
    let product = |depth: usize, bits: u32, blocks: usize, levels: Levels<PackedMatrices>| {
        let weights = [packed([1, 4, 5]), packed([1, blocks, 5])];
        BlockProduct::new(
            floats(0, &[3, depth]),
            bits,
            weights,
            levels,
            storing(floats(1, &[3, 5])),
        )
    };
    assert!(product(32, 4, 2, Levels::ShiftedByBlock(packed([1, 2, 5]))).is_ok());
    assert_refused(product(32, 4, 2, Levels::ShiftedByBlock(packed([1, 1, 5]))), SIZES);
    assert_refused(product(31, 4, 2, Levels::Shifted(8.0)), SIZES);
    assert_refused(product(32, 4, 3, Levels::Shifted(8.0)), SIZES);
    assert_refused(product(128, 1, 2, Levels::Shifted(8.0)), "2, 4 or 8 bits");
    assert_refused(product(16, 8, 2, Levels::Table([0.0; 16])), "2, 4 or 8 bits");
}

#[test]
fn a_product_in_place_needs_dense_rows_or_columns() {
    let product =
        |right| InPlaceProduct::new(floats(0, &[2, 3, 4]), right, storing(floats(1, &[6, 5])));
    assert!(product(strided(2, 0, &[2, 4, 5], &[20, 1, 4])).is_ok());
    assert_refused(product(strided(2, 0, &[2, 4, 5], &[1, 10, 2])), "dense rows or columns");
    assert_refused(product(floats(2, &[1, 4, 5])), SIZES);
    assert_refused(product(floats(2, &[2, 4, 6])), SIZES);
}
