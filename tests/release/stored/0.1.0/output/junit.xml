<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="4" failures="2" errors="0" skipped="0">
  <testsuite name="rollwright gate" tests="4" failures="2" errors="0" skipped="0">
    <testcase classname="ppo" name="ppo:seed-1" time="1.082">
      <system-out>reward  -1.335139  &gt;= -10  +8.6649</system-out>
    </testcase>
    <testcase classname="ppo" name="ppo:seed-2">
      <failure message="the run was interrupted: interrupted">the run was interrupted: interrupted</failure>
      <system-out />
    </testcase>
    <testcase classname="replay" name="replay:seed-1" time="0.355">
      <system-out />
    </testcase>
    <testcase classname="scripted" name="scripted:seed-0">
      <failure message="the run was interrupted: interrupted">the run was interrupted: interrupted</failure>
      <system-out />
    </testcase>
  </testsuite>
</testsuites>
