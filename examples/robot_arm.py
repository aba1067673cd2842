"""An expected error for each joint of a simulated arm, whose torques a forest predicts from its motion."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator

from diffident import ConfidenceModule, ConfidentRegressor


def move_arm(n_rows, rng):
    """Three unit links in a vertical plane with a unit mass at each end. Friction is noisier at speed."""
    angles, speeds, accelerations = rng.uniform(-1.5, 1.5, (3, n_rows, 3))
    heading, turning, speeding_up = (np.cumsum(each, axis=1) for each in (angles, speeds, accelerations))
    links = np.exp(1j * heading)  # points in the plane, as complex numbers
    ends = np.cumsum(links, axis=1)
    forces = np.cumsum(links * (1j * speeding_up - turning**2), axis=1) + 9.81j
    levers = [ends[:, joint:] - (ends - links)[:, [joint]] for joint in range(3)]
    torques = np.column_stack(
        [(lever.conj() * forces[:, joint:]).imag.sum(axis=1) for joint, lever in enumerate(levers)]
    )
    return np.hstack([angles, speeds, accelerations]), torques + speeds * rng.normal(0.5, 0.3, (n_rows, 3))


rng = np.random.default_rng(0)
forest = RandomForestRegressor(30, random_state=0).fit(*move_arm(3000, rng))
module = ConfidenceModule(error="absolute", per_output=True)
model = ConfidentRegressor(FrozenEstimator(forest), module=module, random_state=0).fit(*move_arm(3000, rng))

X, torques = move_arm(5000, rng)
expected, real = model.predict_error(X), model.measure_errors(X, torques)
print("joint     expected error  real error  real error in the surest and the least sure fifth")
for joint, name in enumerate(["shoulder", "elbow", "wrist"]):
    fifths = [part.mean() for part in np.array_split(real[np.argsort(expected[:, joint]), joint], 5)]
    print(
        f"{name:9} {expected[:, joint].mean():14.2f} {real[:, joint].mean():11.2f} {fifths[0]:11.2f} {fifths[-1]:6.2f}"
    )
