//! The learning-rate schedules. Expected values are PyTorch 2.13's, to ten digits.

use tenlane::ErrorKind;
use tenlane::optim::{OneCycleOptions, Schedule};

use super::optimizers::assert_near;
use crate::assert_fails;

#[track_caller]
fn assert_rates(schedule: &Schedule, expected: [f64; 10]) {
    assert_near(&Vec::from_iter((0..10).map(|time| schedule.rate(2.0, time).unwrap())), &expected);
}

#[rustfmt::skip]
#[test]
fn each_has_the_rates_of_pytorch() {
    let cycle = OneCycleOptions::new();
    let lines = cycle.rise(0.35).linear(true).three_phase(true);
    let cases = [
        (Schedule::constant(0.25).then(3, Schedule::constant(1.0)),
         [0.5, 0.5, 0.5, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0]),
        (Schedule::step(3, 0.5), [2.0, 2.0, 2.0, 1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.25]),
        (Schedule::multi_step(&[7, 2, 7], 0.5),
         [2.0, 2.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.25, 0.25, 0.25]),
        (Schedule::exponential(0.9),
         [2.0, 1.8, 1.62, 1.458, 1.3122, 1.18098, 1.062882, 0.9565938, 0.86093442, 0.774840978]),
        (Schedule::linear(0.25, 0.75, 5), [0.5, 0.7, 0.9, 1.1, 1.3, 1.5, 1.5, 1.5, 1.5, 1.5]),
        (Schedule::cosine(7, 0.1),
         [2.0, 1.905920425, 1.642315312, 1.261394887, 0.8386051127, 0.4576846882, 0.1940795755, 0.1,
          0.1940795755, 0.4576846882]),
        (Schedule::cosine_with_restarts(4, 1, 0.1),
         [2.0, 1.721751442, 1.05, 0.3782485579, 2.0, 1.721751442, 1.05, 0.3782485579, 2.0,
          1.721751442]),
        (Schedule::cosine_with_restarts(2, 3, 0.0),
         [2.0, 1.0, 2.0, 1.866025404, 1.5, 1.0, 0.5, 0.1339745962, 2.0, 1.984807753]),
        (Schedule::cosine(6, 0.0).after_warm_up(4),
         [0.0, 0.5, 1.0, 1.5, 2.0, 1.866025404, 1.5, 1.0, 0.5, 0.1339745962]),
        (Schedule::one_cycle(10, &cycle),
         [0.08, 1.04, 2.0, 1.900969264, 1.623491308, 1.222524044, 0.7774839561, 0.3765166921,
          0.09903873597, 8e-06]),
        (Schedule::one_cycle(10, &lines.start_divisor(10.0).final_divisor(4.0)),
         [0.2, 0.92, 1.64, 1.64, 0.92, 0.2, 0.1625, 0.125, 0.0875, 0.05]),
    ];
    for (schedule, expected) in cases {
        assert_rates(&schedule, expected);
    }
}

#[test]
fn extreme_times_and_durations_have_a_rate() {
    for schedule in [
        Schedule::exponential(0.5),
        Schedule::linear(1.0, 0.0, 0).after_warm_up(0),
        Schedule::cosine_with_restarts(1, 1, 0.0),
        Schedule::cosine_with_restarts(1, 2, 0.0),
        Schedule::cosine_with_restarts(u64::MAX, 2, 0.0),
    ] {
        assert!(schedule.rate(1.0, u64::MAX).unwrap() <= 1.0);
    }
    for rise in [0.0, 0.5, 1.0] {
        for (duration, time) in [(1, 0), (1, 1), (2, 0), (2, 1)] {
            let schedule = Schedule::one_cycle(duration, &OneCycleOptions::new().rise(rise));
            assert!(schedule.rate(1.0, time).unwrap() <= 1.0);
        }
    }
}

#[test]
fn invalid_settings_are_errors() {
    let cycle = OneCycleOptions::new();
    for (schedule, words) in [
        (Schedule::step(0, 0.5), "period"),
        (Schedule::cosine(0, 0.0), "duration"),
        (Schedule::cosine_with_restarts(2, 0, 0.0), "growth"),
        (Schedule::one_cycle(2, &cycle), "past its duration"),
        (Schedule::one_cycle(9, &cycle.rise(30.0)), "rise"),
        (Schedule::one_cycle(9, &cycle.start_divisor(0.0)), "divisors"),
        (Schedule::from_fn(|time| 1.0 - time as f64), "negative"),
    ] {
        assert_fails(schedule.rate(1.0, 3), ErrorKind::Argument, words);
    }
}
