use super::*;

/// Each member is the number of its seat. A spec is a recipe, and whether the seat is a spare one.
fn running(specs: &[(usize, bool)]) -> (Roster<usize>, Vec<Tenure>) {
    let mut roster = Roster::default();
    specs.iter().for_each(|&(recipe, is_spare)| _ = roster.add(recipe, 1, is_spare));
    let tenures = roster.rouse().into_iter().map(|seat| start(&mut roster, seat)).collect();
    (roster, tenures)
}

fn start(roster: &mut Roster<usize>, seat: usize) -> Tenure {
    let (_, tenure) = roster.wanted(seat).unwrap();
    roster.started(seat, seat).unwrap();
    tenure
}

fn serving(roster: &Roster<usize>) -> Vec<usize> {
    roster.members().copied().collect()
}

/// How many are free, how many are starting, and the restarts.
fn census(roster: &Roster<usize>) -> (usize, usize, u64) {
    (roster.free.len(), roster.starting(), roster.restarts())
}

#[test]
fn the_member_that_was_freed_last_is_taken_first_and_once() {
    let (mut roster, tenures) = running(&[(0, false); 3]);
    roster.occupy(tenures[0]);
    roster.release(tenures[0]);
    roster.release(tenures[0]);
    let taken = [(); 4].map(|()| roster.take_free().copied());
    assert_eq!(taken, [Some(0), Some(2), Some(1), None]);
    assert!(!roster.has_free() && serving(&roster).len() == 3);
}

#[test]
fn the_heaviest_free_member_is_taken_and_the_others_keep_their_order() {
    let (mut roster, tenures) = running(&[(0, false); 5]);
    roster.occupy(tenures[3]);
    let weights = [0, 7, 0, 9, 0];
    let taken = [(); 5].map(|()| roster.take_heaviest(|&member| weights[member]).copied());
    assert_eq!(taken, [Some(1), Some(4), Some(2), Some(0), None]);
}

#[test]
fn calls_are_sent_ahead_in_turn_to_those_with_room() {
    let (mut roster, tenures) = running(&[(0, false); 4]);
    let turns = [(); 4].map(|()| *roster.take_turn(|&member| member != 2).unwrap());
    assert_eq!(turns, [1, 3, 0, 1]);
    tenures[..3].iter().for_each(|&tenure| _ = roster.vacate(tenure, true));
    assert_eq!(roster.take_turn(|_| true), Some(&3));
    assert_eq!(roster.take_turn(|_| false), None);
}

#[test]
fn pauses_double_up_to_a_bound_and_calls_wait_only_for_the_first_tries() {
    let (mut roster, tenures) = running(&[(0, false)]);
    assert_eq!(roster.vacate(tenures[0], true), Some((0, Duration::ZERO)));
    let tries = [(); 8]
        .map(|()| (roster.failed(0, Fault::Outage).unwrap().as_millis(), roster.is_hopeless()));
    assert_eq!(tries.map(|it| it.0), [100, 200, 400, 800, 1600, 3200, 5000, 5000]);
    assert_eq!(tries.iter().position(|it| it.1), Some(3));
    let tenure = start(&mut roster, 0);
    assert_eq!(census(&roster), (1, 0, 1));
    assert_eq!(roster.vacate(tenure, true), Some((0, Duration::ZERO)));
    assert!(!roster.is_hopeless());
}

#[test]
fn processes_that_die_young_are_replaced_ever_more_slowly() {
    let (mut roster, mut tenures) = running(&[(0, false)]);
    let pauses = [(); 3].map(|()| {
        let (_, pause) = roster.vacate(tenures[0], false).unwrap();
        tenures[0] = start(&mut roster, 0);
        pause.as_millis()
    });
    assert_eq!(pauses, [100, 200, 400]);
}

#[test]
fn one_seat_probes_a_recipe_that_is_down_and_brings_the_others_back() {
    let mut roster = Roster::default();
    roster.add(0, 3, false);
    roster.add(1, 1, false);
    let seats = roster.rouse();
    for _ in 0..TRIES {
        seats.iter().for_each(|&seat| _ = roster.failed(seat, Fault::Outage));
    }
    assert_eq!([0, 1, 2, 3].map(|seat| roster.wanted(seat).is_some()), [true, false, false, true]);
    assert_eq!(roster.starting(), 4);
    assert_eq!(roster.started(3, 3), Ok(vec![]));
    assert_eq!(roster.started(0, 0), Ok(vec![1, 2]));
}

#[test]
fn a_refusal_is_not_repeated_and_a_shortage_waits_for_the_next_call() {
    let (mut roster, tenures) = running(&[(0, false), (1, false)]);
    tenures.iter().for_each(|&tenure| _ = roster.vacate(tenure, true));
    assert_eq!([roster.failed(0, Fault::Refusal), roster.failed(1, Fault::NoThread)], [None; 2]);
    assert!(roster.is_hopeless());
    assert_eq!(roster.rouse(), [1]);
    assert!(!roster.is_hopeless());
    assert_eq!((roster.started(0, 0), roster.size()), (Err(0), 1));
}

#[test]
fn a_spare_takes_over_at_once_and_its_like_is_preferred() {
    let (mut roster, tenures) = running(&[(0, false), (1, false), (1, true), (0, true)]);
    assert!(!roster.is_serving(tenures[2]));
    roster.vacate(tenures[1], true);
    assert_eq!(serving(&roster), [0, 2]);
    assert_eq!(census(&roster), (2, 1, 1));
    roster.vacate(tenures[2], true);
    roster.vacate(tenures[0], true);
    assert_eq!(serving(&roster), [3]);
    start(&mut roster, 1);
    start(&mut roster, 0);
    assert_eq!(serving(&roster), [3, 1], "the last to start stands by");
}

#[test]
fn a_spare_stands_in_for_a_first_try_only_once_that_has_failed() {
    let mut roster = Roster::default();
    roster.add(0, 1, false);
    roster.add(1, 1, true);
    roster.rouse();
    start(&mut roster, 1);
    assert!(serving(&roster).is_empty() && roster.is_untried(0..2));
    roster.failed(0, Fault::Outage);
    assert!(serving(&roster) == [1] && !roster.is_untried(0..2));
}

#[test]
fn a_spare_is_not_spent_on_seats_that_never_started() {
    let (mut roster, _) = running(&[(0, false), (0, true)]);
    roster.add(1, 1, false);
    roster.rouse();
    roster.failed(2, Fault::Outage);
    assert_eq!(serving(&roster), [0]);
}

#[test]
fn a_member_that_has_left_changes_nothing() {
    let (mut roster, tenures) = running(&[(0, false)]);
    roster.vacate(tenures[0], true);
    start(&mut roster, 0);
    roster.occupy(tenures[0]);
    roster.note_followers(tenures[0], true);
    assert!(roster.vacate(tenures[0], true).is_none() && !roster.is_unbalanced());
    assert!(roster.member(Tenure::from_bits(tenures[0].to_bits())).is_none());
    assert_eq!(census(&roster), (1, 0, 1));
}

#[test]
fn calls_are_taken_back_only_for_a_member_that_stays_free() {
    let (mut roster, tenures) = running(&[(0, false); 2]);
    roster.occupy(tenures[0]);
    roster.note_followers(tenures[0], true);
    for _ in 0..3 {
        assert!(roster.is_unbalanced() && roster.review().next().is_none());
        roster.take_free();
        roster.release(tenures[1]);
    }
    assert_eq!(roster.review().count(), 0);
    assert_eq!(Vec::from_iter(roster.review()), [&0]);
    roster.vacate(tenures[0], true);
    assert!(!roster.is_unbalanced());
}
