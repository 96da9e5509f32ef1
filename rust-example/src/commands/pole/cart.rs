//! The pole on a cart of Barto, Sutton and Anderson (1983), with the constants of Gymnasium's
//! `CartPole-v1`. An episode's return is the number of steps that it lasts.

use tenlane::{Context, Result};

pub const MAX_STEPS: usize = 500;

const GRAVITY: f32 = 9.8;
const CART_MASS: f32 = 1.0;
const POLE_MASS: f32 = 0.1;
const HALF_POLE: f32 = 0.5;
const PUSH: f32 = 10.0;
const SECONDS_PER_STEP: f32 = 0.02;
const TRACK_END: f32 = 2.4;
const FALLEN_DEGREES: f32 = 12.0;

/// The cart's position and speed, and the pole's angle and its rate of turning.
pub type State = [f32; 4];

/// One episode.
pub struct Cart {
    pub state: State,
    pub steps: usize,
}

impl Cart {
    /// Nearly at rest, and nearly upright.
    pub fn new(ctx: &Context) -> Result<Self> {
        let mut state = State::default();
        ctx.random_uniform_into(-0.05, 0.05, &mut ctx.borrow_mut(&[4], &mut state)?)?;
        Ok(Self { state, steps: 0 })
    }

    pub fn push(&mut self, right: bool) {
        (self.state, self.steps) = (step(self.state, right), self.steps + 1);
    }

    /// Whether the pole is down, or the cart has left the track.
    pub fn has_fallen(&self) -> bool {
        let [position, _, angle, _] = self.state;
        position.abs() > TRACK_END || angle.abs() > FALLEN_DEGREES.to_radians()
    }

    pub fn has_ended(&self) -> bool {
        self.has_fallen() || self.steps == MAX_STEPS
    }
}

fn step([position, speed, angle, turning]: State, push_right: bool) -> State {
    let (mass, (sin, cos)) = (CART_MASS + POLE_MASS, angle.sin_cos());
    let push = if push_right { PUSH } else { -PUSH };
    let free = (push + POLE_MASS * HALF_POLE * turning * turning * sin) / mass;
    let inertia = HALF_POLE * (4.0 / 3.0 - POLE_MASS * cos * cos / mass);
    let spin = (GRAVITY * sin - cos * free) / inertia;
    let acceleration = free - POLE_MASS * HALF_POLE * spin * cos / mass;
    let after = |value: f32, rate: f32| value + SECONDS_PER_STEP * rate;
    [
        after(position, speed),
        after(speed, acceleration),
        after(angle, turning),
        after(turning, spin),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_push_from_rest_tips_the_pole_the_other_way() {
        // At rest the equations give 400/41 m/s² and -600/41 rad/s².
        let [position, speed, angle, turning] = step([0.0; 4], true);
        assert_eq!([position, angle], [0.0, 0.0]);
        assert!((speed - 8.0 / 41.0).abs() < 1e-6 && (turning + 12.0 / 41.0).abs() < 1e-6);
    }
}
