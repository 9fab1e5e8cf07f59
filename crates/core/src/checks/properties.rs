//! Properties of masks and their repairs, on seeded random input.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, subsequence},
    test_runner::{Config as Runner, RngSeed},
};

use super::testing::Node;
use crate::{
    model::{
        config::Config,
        devices::{Access, GpuId},
        mask::{self, Mask},
    },
    policy::Policy,
    repair::replay,
};

const SELECTS_NOTHING: &str = "9";

fn masks() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "0", "1", "2", "3", "9", ",", ",", ",", " ", "-", "GPU-", "GPU-1", "GPU-2abc", "é", "\"",
    ];
    vec(select(PIECES), 0..14).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Runner { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Runner::default() })]

    #[test]
    fn a_mask_selects_each_gpu_at_most_once_and_none_that_is_absent(text in masks(), count in 0..6_usize) {
        if let Mask::Indexes(indexes) = Mask::parse(&text) {
            let mut selected = mask::select(&indexes, count);
            selected.sort_unstable();
            prop_assert!(selected.is_sorted_by(|a, b| a < b) && selected.iter().all(|at| *at < count));
        }
    }

    #[test]
    fn a_repaired_mask_selects_exactly_the_tasks_gpus(
        listed in subsequence(vec![0, 1, 2, 3], 1..=4).prop_shuffle(),
        chosen in subsequence(vec![0_u32, 1, 2, 3], 1..=3),
        in_pci_order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
        confined: bool,
        mixed: bool,
        text in proptest::option::of(prop_oneof![4 => masks(), 1 => Just(SELECTS_NOTHING.to_owned())]),
    ) {
        let indexes: Vec<u32> = chosen.into_iter().filter(|index| (*index as usize) < listed.len()).collect();
        prop_assume!(!indexes.is_empty());
        let mut own: Vec<u32> = indexes.iter().map(|index| listed[*index as usize]).collect();
        let denied: Vec<u32> = listed.iter().copied().filter(|minor| confined && !own.contains(minor)).collect();
        let mut node = Node::unconfined(&own).listing(&listed).numbered(&indexes, &indexes).access(&denied, Access::DeniedByCgroup);
        for (place, minor) in in_pci_order.iter().enumerate() {
            node = node.card(place, |card| (card.minor, card.model) = (GpuId::from_minor(*minor), Some(format!("{}", mixed && place == 0))));
        }
        let facts = text.iter().fold(node, |node, text| node.mask(text)).setup(|setup| setup.confined = confined).facts();

        let edits = replay(&facts, &Policy::new(Config::default(), None), true).repair.edits;
        let repair = edits.iter().find(|(name, _)| *name == mask::VARIABLE);
        prop_assert!(repair.is_some() || text.as_deref() != Some(SELECTS_NOTHING));
        if let Some((_, Some(repaired))) = repair {
            let visible: Vec<u32> = in_pci_order.into_iter().filter(|minor| !denied.contains(minor)).collect();
            let mut selected: Vec<u32> = repaired.split(',').map(|index| visible[index.parse::<usize>().unwrap()]).collect();
            prop_assert!(selected.len() == visible.len() || edits.contains(&(mask::ORDER, Some(mask::PCI_ORDER.into()))));
            selected.sort_unstable();
            own.sort_unstable();
            prop_assert_eq!(selected, own);
        }
    }
}
