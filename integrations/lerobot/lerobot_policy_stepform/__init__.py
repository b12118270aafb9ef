"""LeRobot's policies with a stepform recipe: `--policy.type=stepform_act --policy.recipe=DIR`.

Importing this registers the policy types and the processor step. LeRobot's commands import it
themselves, and find each type's policy and processors by the names of the modules here.
"""

from lerobot_policy_stepform import configuration_stepform, processor_stepform

__all__ = ["configuration_stepform", "processor_stepform"]
